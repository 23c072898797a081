//! Which names a package's command must not take. Hook runners and `activate` put the folder of
//! such commands first on `PATH`.

use std::io::Read;
use std::path::Path;

/// What hooks and shell prompts run, whether or not this host has it.
const ESSENTIAL: &str = "sh bash dash zsh ksh fish env git git-lfs ssh scp gpg sudo su node npm npx \
    python python3 perl ruby make cc gcc cargo go docker curl wget ls cat cp mv rm mkdir chmod grep \
    egrep sed awk find xargs head tail cut tr sort uniq wc tee test echo printf basename dirname \
    readlink realpath uname tar gzip diff less vi vim date touch ln id";

const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];

/// ELF, and Mach-O thin and universal.
const NATIVE: [&[u8; 4]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];

/// A script in a system folder is often this same package, installed for all users. So is a
/// program with the package's own name, such as `cmake`.
pub fn shadows_system_command(command: &str, package: &str) -> bool {
    let is_native = |folder: &&str| {
        let (path, mut magic) = (Path::new(folder).join(command), [0; 4]);
        path.is_file()
            && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && NATIVE.contains(&&magic)
    };
    ESSENTIAL.split(' ').any(|name| name.eq_ignore_ascii_case(command))
        || (command != package && SYSTEM_FOLDERS.iter().any(is_native))
}
