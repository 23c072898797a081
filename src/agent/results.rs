//! The results of a run's steps. Long ones wait in a nameless file, and are in memory only while the
//! model is asked or the reply is written, so that any number of runs fit in a fixed amount.

use std::io::{self, Read, Seek, SeekFrom, Write};

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::SpooledTempFile;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::base::state::State;

/// Up to here they stay in memory, and wait for no room.
const SHORT: usize = 32 << 10;
/// For one run, as JSON. No model reads that much.
const MAX_BYTES: usize = 8 << 20;
/// How often a request to the model, or the reply, holds each byte at once.
const COPIES: usize = 6;
static ROOM: Semaphore = Semaphore::const_new(COPIES * (MAX_BYTES + SHORT));

pub type Room = Option<SemaphorePermit<'static>>;

#[derive(Debug)]
pub struct Results {
    file: SpooledTempFile,
    lengths: Vec<usize>,
}

impl Results {
    pub fn new(state: &State) -> Self {
        Self { file: tempfile::spooled_tempfile_in(SHORT, state.root()), lengths: Vec::new() }
    }

    fn bytes(&self) -> usize {
        self.lengths.iter().sum()
    }

    pub fn push(&mut self, result: &Value) -> io::Result<()> {
        let mut text = result.to_string();
        if self.bytes() + text.len() > MAX_BYTES {
            let error = "the tool ran, but this run's results would pass 8 MiB; ask for less";
            text = json!({"success": false, "error": error}).to_string();
        }
        self.file.seek(SeekFrom::Start(self.bytes() as u64))?;
        self.file.write_all(text.as_bytes())?;
        self.lengths.push(text.len());
        Ok(())
    }

    /// Keep the room for as long as the results, and ask for no other meanwhile.
    pub async fn load(&mut self) -> io::Result<(Vec<Box<RawValue>>, Room)> {
        let room = match self.bytes() {
            ..=SHORT => None,
            bytes => ROOM.acquire_many((COPIES * bytes) as u32).await.ok(),
        };
        self.file.rewind()?;
        let read = |length: &usize| {
            let mut text = String::with_capacity(*length);
            (&mut self.file).take(*length as u64).read_to_string(&mut text)?;
            Ok(RawValue::from_string(text)?)
        };
        Ok((self.lengths.iter().map(read).collect::<io::Result<_>>()?, room))
    }
}
