//! The kernel's table of processes, through libproc.

use std::ffi::c_int;
use std::net::SocketAddr;

use crate::sys::process::Process;
use crate::sys::socket_record;
use crate::sys::socket_record::RECORD_BYTES;

const PROC_PIDFDSOCKETINFO: c_int = 3;
/// Room for what is added between asking for the size and asking for the list.
const SLACK: usize = 256;

/// # Safety
/// `T` must be the plain record that `flavor` writes.
unsafe fn record<T>(process: i32, flavor: c_int) -> Option<T> {
    let size = size_of::<T>() as c_int;
    // SAFETY: zeros are a valid record, and the call writes at most `size` bytes.
    unsafe {
        let mut record: T = std::mem::zeroed();
        (libc::proc_pidinfo(process, flavor, 0, (&raw mut record).cast(), size) == size)
            .then_some(record)
    }
}

fn basics(process: i32) -> Option<libc::proc_bsdinfo> {
    // SAFETY: that is this flavour's record.
    unsafe { record(process, libc::PROC_PIDTBSDINFO) }
}

/// This user's processes, less those that have ended.
pub fn processes() -> Vec<Process> {
    // SAFETY: with no buffer, this only counts.
    let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
    let mut ids = vec![0i32; count.max(0) as usize + SLACK];
    // SAFETY: the buffer is valid for the size given.
    let count =
        unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&*ids) as c_int) };
    ids.truncate(count.max(0) as usize);
    let user = nix::unistd::geteuid().as_raw();
    let row = |id: i32| {
        let found =
            basics(id).filter(|it| id > 0 && it.pbi_uid == user && it.pbi_status != libc::SZOMB)?;
        let started = found.pbi_start_tvsec * 1_000_000 + found.pbi_start_tvusec;
        Some(Process { id, parent: found.pbi_ppid as i32, group: found.pbi_pgid as i32, started })
    };
    ids.into_iter().filter_map(row).collect()
}

/// The name of its program, cut to 16 bytes.
pub fn name(process: i32) -> Option<Vec<u8>> {
    Some(
        basics(process)?
            .pbi_comm
            .iter()
            .map(|byte| *byte as u8)
            .take_while(|byte| *byte != 0)
            .collect(),
    )
}

pub fn threads(process: i32) -> Option<u64> {
    // SAFETY: that is this flavour's record.
    let task: libc::proc_taskinfo = unsafe { record(process, libc::PROC_PIDTASKINFO) }?;
    task.pti_threadnum.try_into().ok()
}

/// The bytes that only its end would free, compressed and swapped ones included.
pub fn footprint(process: i32) -> Option<u64> {
    // SAFETY: zeros are a valid record, and it is the one that this version writes.
    unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        let result = libc::proc_pid_rusage(process, libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
        (result == 0).then_some(usage.ri_phys_footprint)
    }
}

pub(super) fn descriptors(process: i32) -> Option<Vec<libc::proc_fdinfo>> {
    let each = size_of::<libc::proc_fdinfo>();
    // SAFETY: with no buffer, this only measures.
    let bytes =
        unsafe { libc::proc_pidinfo(process, libc::PROC_PIDLISTFDS, 0, std::ptr::null_mut(), 0) };
    let mut all = vec![
        libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 };
        bytes.max(0) as usize / each + SLACK
    ];
    let (into, size) = (all.as_mut_ptr().cast(), size_of_val(&*all) as c_int);
    // SAFETY: the buffer is valid for the size given.
    let bytes = unsafe { libc::proc_pidinfo(process, libc::PROC_PIDLISTFDS, 0, into, size) };
    all.truncate(bytes.max(0) as usize / each);
    (bytes > 0).then_some(all)
}

/// Whether it has a TCP socket that leads from `local` to `remote`.
pub fn holds_connection(process: i32, local: SocketAddr, remote: SocketAddr) -> bool {
    let is_it = |open: &libc::proc_fdinfo| {
        let (mut record, size) = ([0; RECORD_BYTES], RECORD_BYTES as c_int);
        // SAFETY: the buffer is valid for the size given.
        let written = unsafe {
            libc::proc_pidfdinfo(
                process,
                open.proc_fd,
                PROC_PIDFDSOCKETINFO,
                record.as_mut_ptr().cast(),
                size,
            )
        };
        written == size && socket_record::ends(&record) == Some((local, remote))
    };
    let all = descriptors(process).unwrap_or_default();
    all.iter().rev().filter(|open| open.proc_fdtype == libc::PROX_FDTYPE_SOCKET as u32).any(is_it)
}
