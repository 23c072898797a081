//! What the calls under way may yet cost, over all the runs of one account. Each is a file that its
//! supervisor keeps locked, so a claim ends with its process, however that ends.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use crate::policy::models::spend::{Dollars, Spend};

pub struct Claims(pub PathBuf);

pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // If it stays, the next count removes it.
        let _ = fs::remove_file(&self.path);
    }
}

impl Claims {
    /// Call this and [`Claims::total`] under the account's lock.
    pub fn add(&self, most: Spend) -> io::Result<Claim> {
        let unique = getrandom::u64().map_err(io::Error::other)?;
        let path = self.0.join(format!("{}.{unique:x}.{}", most.tokens, most.cost.0));
        let lock = File::create_new(&path)?;
        lock.lock()?;
        Ok(Claim { path, _lock: lock })
    }

    pub fn total(&self) -> io::Result<Spend> {
        fs::create_dir_all(&self.0)?;
        let mut total = Spend::default();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let number = |at| name.split('.').nth(at).and_then(|n| n.parse().ok()).unwrap_or(0);
            match File::open(&path).map(|file| file.try_lock()) {
                Ok(Err(TryLockError::WouldBlock)) => {
                    total = total.plus(Spend { tokens: number(0), cost: Dollars(number(2)) });
                }
                Ok(Ok(())) => _ = fs::remove_file(&path),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) | Ok(Err(TryLockError::Error(error))) => return Err(error),
            }
        }
        Ok(total)
    }
}
