//! Handing over a descriptor wakes the caller and then the keeper, and the kernel puts each on
//! whichever core is idle. Waking an idle core costs more than the whole rest of the call.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// Long enough for many calls, and short enough to leave a core that has become busy.
const LONGEST_HOLD: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
struct Hold {
    caller: Pid,
    core: usize,
    earlier: CpuSet,
    since: Instant,
}

thread_local! {
    /// This thread stays on its core while one caller's calls keep coming.
    static HOLD: Cell<Option<Hold>> = const { Cell::new(None) };
}

/// Runs `exchange` with this thread and the suspended `caller` held on the current core. The caller
/// has its own affinity back before it goes on. This is only for speed, so failures are ignored.
pub fn on_one_core<T>(caller: Pid, exchange: impl FnOnce() -> T) -> T {
    let callers_own = hold_this_thread(caller).and_then(|core| {
        let own = sched_getaffinity(caller).ok().filter(|own| own.is_set(core) == Ok(true))?;
        sched_setaffinity(caller, &only(core)?).ok().map(|()| own)
    });
    let result = exchange();
    callers_own.inspect(|own| _ = sched_setaffinity(caller, own));
    result
}

/// Call for each call that arrives. Another caller may be on another core.
pub fn release_unless_for(caller: Option<Pid>) {
    if let Some(hold) =
        HOLD.get().filter(|hold| Some(hold.caller) != caller || hold.since.elapsed() > LONGEST_HOLD)
    {
        let _ = sched_setaffinity(THIS_THREAD, &hold.earlier);
        HOLD.set(None);
    }
}

fn hold_this_thread(caller: Pid) -> Option<usize> {
    if HOLD.get().is_none() {
        let (earlier, core) = (sched_getaffinity(THIS_THREAD).ok()?, sched_getcpu().ok()?);
        sched_setaffinity(THIS_THREAD, &only(core)?).ok()?;
        HOLD.set(Some(Hold { caller, core, earlier, since: Instant::now() }));
    }
    HOLD.get().map(|hold| hold.core)
}

fn only(core: usize) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    set.set(core).ok().map(|()| set)
}
