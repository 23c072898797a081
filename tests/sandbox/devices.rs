//! `--device` and `--gpu`, in a /dev of the test's own. Each stand-in leads to the `ptmx` of a new
//! devpts, which is the one kind of device node that any user can make.

use crate::support::{binary, is_root};
use crate::*;

/// Runs `script` on a host that has these devices. `$ari` is the binary.
fn with_devices(fx: &Fixture, names: &str, script: &str) -> Finished {
    let setup = format!(
        "dev={:?}; mount -t tmpfs dev $dev; mkdir $dev/pts $dev/shm $dev/dri
         for name in null zero full random urandom tty ptmx; do touch $dev/$name; mount --bind /dev/$name $dev/$name; done
         for name in {names}; do
           mkdir -p $dev/nodes/$name; mount -t devpts -o ptmxmode=666 node $dev/nodes/$name; ln -s /dev/nodes/$name/ptmx $dev/$name
         done
         mount --rbind $dev /dev; ari={:?}; {script}",
        fx.outside,
        binary()
    );
    let unshare = if is_root() { "-m" } else { "-rm" };
    finish(fx.command("unshare").args([unshare, "sh", "-ec", &setup]))
}

/// Prints those of its arguments that it can open, write and control. A stand-in answers a request
/// with ENOTTY, where Landlock would say EACCES.
const USE: &str = "import errno, fcntl, os, sys
for name in sys.argv[1:]:
    try:
        device = os.open('/dev/' + name, os.O_RDWR); os.write(device, b'x'); fcntl.ioctl(device, 0x46c8)
    except OSError as error:
        if error.errno == errno.ENOTTY: print(name, end=' ')
print()";

#[test]
fn gpu_opens_the_cards_nodes_and_no_other() {
    let fx = Fixture::new();
    write(fx.workspace.join("use.py"), USE);
    let names = "nvidia0 nvidiactl nvidia-uvm kfd dri/renderD128 dri/card0 kvm";
    let script = format!(
        "export CUDA_VISIBLE_DEVICES=1; use='{PYTHON} use.py {names}'; $use; $ari run -- $use; $ari run --gpu -- $use
         $ari run --gpu -- sh -ec 'echo cuda > /proc/$$/task/$$/comm; echo $CUDA_VISIBLE_DEVICES'"
    );
    let expected = format!("{names} \n\nnvidia0 nvidiactl nvidia-uvm kfd dri/renderD128 \n1\n");
    assert_eq!(with_devices(&fx, names, &script).ok().stdout, expected);
    assert_run_refused(&with_devices(&fx, "kvm", "$ari run --gpu -- true"), "finds no GPU");
}

#[test]
fn a_device_is_granted_by_flag_or_profile() {
    let fx = Fixture::new();
    write(fx.workspace.join("use.py"), USE);
    let profile = profile(&fx, "files.devices = ['/dev/ttyUSB*', '/dev/missing']");
    let names = "kvm ttyUSB0 ttyUSB1 dri/card0";
    let flags = [
        "--device /dev/kvm",
        "--write /dev/kvm",
        "--device /dev/nodes/dri/card0",
        &format!("--profile {profile}"),
    ];
    let script =
        flags.map(|flags| format!("$ari run {flags} -- {PYTHON} use.py {names}")).join("\n");
    let done = with_devices(&fx, names, &script).ok();
    assert_eq!(done.stdout, "kvm \nkvm \ndri/card0 \nttyUSB0 ttyUSB1 \n");

    let started = fx.ari(&["audit", "list", "--json", "--action", "run_started"]).ok().json();
    let [by_flag, _, other] = [0, 1, 2].map(|run| &started[run]["details"]);
    assert_eq!(by_flag["grants"]["devices"][0], "/dev/nodes/kvm/ptmx");
    assert_eq!(other["grants"]["devices"][0], "/dev/nodes/dri/card0/ptmx");
    assert_ne!(by_flag["policy"], other["policy"]);
}

#[test]
fn what_is_no_device_or_a_terminal_is_refused() {
    let fx = Fixture::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let name = nix::unistd::ttyname(&terminal.slave).unwrap();
    let file = write(fx.outside.join("file"), "");
    for (path, cause) in [
        (text(&name), "terminal of the host"),
        (text(&file), "no character device"),
        ("/dev/missing", "No such file"),
    ] {
        assert_run_refused(&fx.confined_with(&["--device", path], "true"), cause);
    }
}
