//! The seccomp filter, as a command meets it.
//!
//! The arguments are invalid or touch only the caller, so the controls do nothing even as root.
//! Calls that run the machine have no harmless control; filter.rs covers those.

use libc::*;

use crate::support::{has_namespaces, skip};
use crate::{Fixture, attempts};

/// Each statement fails with `errno` inside. Outside, at least one of the family reaches the kernel
/// and gets another answer; hosts turn off the others in many ways.
#[track_caller]
fn assert_family_refused(errno: &str, statements: &[String]) {
    let fx = Fixture::new();
    let all = attempts(&fx, statements);
    all.fail_inside(&[], &[errno]);
    // A container's own filter refuses whole families.
    if has_namespaces() && all.plain().iter().all(|outcome| outcome == errno) {
        skip(&format!("this host itself answers {errno} to {statements:?}"));
    }
}

fn invalid(numbers: &[c_long]) -> Vec<String> {
    numbers.iter().map(|number| format!("syscall({number}, -1, -1, -1, -1, -1, -1)")).collect()
}

#[test]
fn io_uring_is_absent() {
    let calls = [SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];
    assert_family_refused("ENOSYS", &invalid(&calls));
}

#[test]
fn calls_with_their_flags_in_memory_are_absent() {
    assert_family_refused("ENOSYS", &invalid(&[SYS_openat2]));
    assert_family_refused("ENOSYS", &invalid(&[SYS_clone3]));
}

#[test]
fn calls_newer_than_the_table_are_absent() {
    // setxattrat and removexattrat, which would change attributes behind the keeper's back.
    let fx = Fixture::new();
    attempts(&fx, invalid(&[463, 466, 1000])).fail_inside(&[], &["ENOSYS"]);
}

#[test]
fn taking_descriptors_and_profiling_are_refused() {
    assert_family_refused("EPERM", &invalid(&[SYS_pidfd_getfd]));
    assert_family_refused("EPERM", &invalid(&[SYS_perf_event_open]));
}

#[test]
fn bpf_and_userfaultfd_are_refused() {
    assert_family_refused("EPERM", &invalid(&[SYS_bpf]));
    let user_mode_only = 1;
    assert_family_refused("EPERM", &[format!("syscall({SYS_userfaultfd}, {user_mode_only})")]);
}

#[test]
fn keyrings_are_refused() {
    assert_family_refused("EPERM", &invalid(&[SYS_add_key, SYS_request_key, SYS_keyctl]));
}

#[test]
fn mounts_are_refused() {
    let old = [SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_setns];
    let new = [SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_mount_setattr];
    assert_family_refused("EPERM", &invalid(&old));
    assert_family_refused("EPERM", &invalid(&new));
}

#[test]
fn new_namespaces_are_refused() {
    let flags = CLONE_NEWUSER | SIGCHLD;
    let child = format!("os.wait() if syscall({SYS_clone}, {flags}, 0, 0, 0, 0) else os._exit(0)");
    assert_family_refused("EPERM", &[child]);
    assert_family_refused("EPERM", &[format!("syscall({SYS_unshare}, {CLONE_NEWUSER})")]);
    // Docker's own filter refuses every `unshare`.
    if std::env::var_os("ARI_TEST_HOST").is_none_or(|host| host != "docker") {
        attempts(&Fixture::new(), [format!("syscall({SYS_unshare}, {CLONE_FILES})")])
            .work_inside(&[]);
    }
}

#[test]
fn unused_socket_families_are_refused() {
    // Sockets are only made, never addressed.
    let make = |(family, kind, protocol)| format!("socket.socket({family}, {kind}, {protocol})");
    let unused = [
        (AF_PACKET, SOCK_RAW, 0),
        (AF_NETLINK, SOCK_RAW, NETLINK_KOBJECT_UEVENT),
        (AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG),
        (AF_VSOCK, SOCK_STREAM, 0),
        (AF_INET, SOCK_RAW, IPPROTO_ICMP),
        (AF_INET, SOCK_DGRAM, IPPROTO_ICMP),
        (AF_INET, SOCK_STREAM, IPPROTO_MPTCP),
    ];
    assert_family_refused("EAFNOSUPPORT", &unused.map(make));
    let usual = [(AF_UNIX, SOCK_SEQPACKET, 0), (AF_INET, SOCK_STREAM, IPPROTO_TCP)];
    attempts(&Fixture::new(), usual.map(make)).work_inside(&[]);
}

#[test]
fn typing_into_a_terminal_is_refused_whatever_the_high_bits() {
    let requests = [TIOCSTI, TIOCSTI | 1 << 32, TIOCLINUX, TIOCLINUX | 1 << 32];
    // On a pipe, where the kernel would say ENOTTY.
    let calls = requests.map(|request| format!("syscall({SYS_ioctl}, 1, {request}, b'x')"));
    assert_family_refused("EPERM", &calls);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_32_bit_interface_is_absent() {
    let fx = Fixture::new();
    let source = r#"
        #include <stdio.h>
        int main(void) {
            int result;
            __asm__ volatile("int $0x80" : "=a"(result) : "a"(20 /* getpid */) : "r8", "r9", "r10", "r11");
            printf("%d", result > 0 ? 0 : -result);
        }"#;
    crate::write(fx.workspace.join("old.c"), source);
    fx.plain("gcc old.c -o old").ok();
    if fx.plain("./old").stdout != "0" {
        return skip("this kernel has no 32-bit interface");
    }
    assert_eq!(fx.confined("./old").ok().stdout, ENOSYS.to_string());
}
