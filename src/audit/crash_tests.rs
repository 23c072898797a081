//! The states that a kill or a power cut can leave, built byte by byte. They need a second boot
//! id and small segments, so they cannot be made from outside.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::head::Head;
use super::store::{self, Access, Store};
use super::{Chain, Event, Filter, Log, Verification};
use crate::screen::Trust;

struct Host {
    _folder: tempfile::TempDir,
    chain: Chain,
}

fn events(count: usize) -> Vec<Event> {
    (0..count).map(|n| Event::new("test", "tester", Trust::System, json!({ "n": n }))).collect()
}

impl Host {
    fn new(segment_bytes: u64) -> Self {
        // Memory, where there is such a folder: these tests sync thousands of times.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let store = Store { root: folder.path().to_owned(), boot: Some("1".repeat(36)) };
        Self { _folder: folder, chain: Chain { store, segment_bytes } }
    }

    fn restart(&mut self) {
        self.chain.store.boot = Some("2".repeat(36));
    }

    fn head(&self) -> Head {
        self.chain.store.lock(Access::Read).unwrap().unwrap().read().unwrap().unwrap()
    }

    fn segment(&self) -> PathBuf {
        self.chain.store.segment(self.head().written.segment)
    }

    fn text(&self) -> Vec<u8> {
        fs::read(self.segment()).unwrap()
    }

    fn set(&self, head: &Head, text: &[u8]) {
        self.chain.store.lock(Access::Write).unwrap().unwrap().write(head).unwrap();
        fs::write(self.segment(), text).unwrap();
    }

    fn log(&self) -> Log {
        Log::in_store(&self.chain.store).unwrap()
    }

    fn verdict(&self) -> Verification {
        self.log().verify(None).unwrap()
    }

    /// Valid with `kept` events, and still valid after the next write. Returns the details of
    /// the event that recorded the repair.
    #[track_caller]
    fn recovers(&self, kept: u64) -> Option<Value> {
        let before = self.verdict();
        assert!(before.valid && before.events == kept, "{before:?}");
        self.chain.append(&events(1)).unwrap();
        let after = self.verdict();
        assert!(after.valid && after.notes.is_empty(), "{after:?}");
        let added = self.log().page(&Filter::default(), kept, 9).unwrap();
        let first: Value = serde_json::from_str(added[0].1.get()).unwrap();
        let recorded = first["action"] == "audit_recovered";
        assert_eq!(added.len(), 1 + usize::from(recorded));
        recorded.then(|| first["details"].clone())
    }
}

#[test]
fn a_kill_after_any_byte_of_a_write_raises_no_alarm() {
    let host = Host::new(1 << 20);
    host.chain.append(&events(1)).unwrap();
    let before = host.head();
    host.chain.append(&events(2)).unwrap();
    let (announced, text) = (Head { pending: Some(host.head().written), ..before }, host.text());
    let start = announced.written.offset as usize;
    let torn = host.chain.store.log_folder().join("0000000000000001.torn");
    for cut in start..=text.len() {
        host.set(&announced, &text[..cut]);
        let record = host.recovers(if cut == text.len() { 3 } else { 1 });
        if cut == start || cut == text.len() {
            assert_eq!(record, None);
        } else {
            assert_eq!(record.unwrap()["tornBytes"], cut - start);
            assert_eq!(fs::read(&torn).unwrap(), text[start..cut]);
            fs::remove_file(&torn).unwrap();
        }
    }
}

#[test]
fn a_repair_that_was_itself_cut_short_is_still_recorded() {
    let host = Host::new(1 << 20);
    host.chain.append(&events(1)).unwrap();
    let mut head = host.head();
    head.unrecorded.torn_bytes = 7;
    host.set(&head, &host.text());
    assert_eq!(host.recovers(1).unwrap()["tornBytes"], 7);
}

#[test]
fn a_power_cut_raises_no_alarm_whichever_head_and_bytes_reached_the_disk() {
    let mut host = Host::new(1 << 20);
    host.chain.append(&events(1)).unwrap();
    let mut heads = vec![host.head()];
    for _ in 0..2 {
        host.chain.append_unsynced(&events(1)).unwrap();
        let last = heads.last().unwrap().clone();
        heads.extend([Head { pending: Some(host.head().written), ..last }, host.head()]);
    }
    let (text, synced) = (host.text(), heads[0].synced.offset as usize);
    host.restart();
    for head in &heads {
        for cut in (synced..=text.len()).filter(|&cut| cut % 16 == 0 || text[cut - 1] == b'\n') {
            let kept = text[..cut].iter().filter(|&&byte| byte == b'\n').count() as u64;
            let mut with_hole = text.clone();
            with_hole[cut..text.len().min(cut + 40)].fill(0);
            for on_disk in [&text[..cut], &with_hole] {
                host.set(head, on_disk);
                let lost =
                    host.recovers(kept).map_or(json!(0), |record| record["lostEvents"].clone());
                assert_eq!(lost, head.written.events.saturating_sub(kept));
            }
        }
    }
}

#[test]
fn a_restart_excuses_neither_an_edit_nor_the_loss_of_a_synced_event() {
    let mut host = Host::new(1 << 20);
    host.chain.append(&events(2)).unwrap();
    host.chain.append_unsynced(&events(3)).unwrap();
    let (head, text) = (host.head(), String::from_utf8(host.text()).unwrap());
    host.restart();
    assert!(host.verdict().valid);
    let first_line = &text[..=text.find('\n').unwrap()];
    for (changed, index) in [(&*text.replace(r#""n":2"#, r#""n":7"#), 4), (first_line, 1)] {
        host.set(&head, changed.as_bytes());
        assert_eq!(host.verdict().broken_at, Some(index));
        assert!(host.chain.append(&events(1)).is_err());
    }
}

#[test]
fn without_a_restart_even_an_unsynced_event_cannot_go() {
    let host = Host::new(1 << 20);
    host.chain.append_unsynced(&events(1)).unwrap();
    host.set(&host.head(), b"");
    assert_eq!(host.verdict().broken_at, Some(0));
}

#[test]
fn a_crash_while_a_segment_starts_raises_no_alarm() {
    for file_was_made in [false, true] {
        let host = Host::new(100);
        host.chain.append(&events(2)).unwrap();
        host.set(&Head::at(host.head().written.in_new_segment(), None), b"");
        if !file_was_made {
            fs::remove_file(host.segment()).unwrap();
        }
        assert_eq!(host.recovers(2), None);
    }
}

#[test]
fn a_crash_before_the_first_head_is_in_place_raises_no_alarm() {
    let host = Host::new(100);
    let draft = host.chain.store.root.join("audit-head.new");
    fs::create_dir(&draft).unwrap();
    fs::write(draft.join("key"), "half").unwrap();
    assert_eq!(host.recovers(0), None);
}

#[test]
fn segments_are_paged_as_one_chain_and_none_can_go() {
    let host = Host::new(1000);
    for _ in 0..10 {
        host.chain.append(&events(2)).unwrap();
    }
    let segments = store::segments_in(&host.chain.store.log_folder()).unwrap();
    assert_eq!(segments, [0, 4, 8, 12, 16]);
    for from in 0..22 {
        let page = host.log().page(&Filter::default(), from, 5).unwrap();
        assert!(page.iter().map(|(index, _)| *index).eq(from..20.min(from + 5)));
        assert!(page.iter().all(|(at, json)| json.get().contains(&format!("\"n\":{}", at % 2))));
    }
    for first in segments {
        let path = host.chain.store.segment(first);
        let alone = Log::open_path(&path).unwrap().verify(None).unwrap();
        assert!(alone.valid && alone.events == 4, "{alone:?}");
        let text = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!(host.verdict().broken_at, Some(first));
        fs::write(&path, &text[..text.len() - 1]).unwrap();
        assert_eq!(host.verdict().broken_at, Some(first + 3));
        fs::write(&path, text).unwrap();
        assert!(host.verdict().valid);
    }
}

#[test]
fn a_pinned_key_does_not_vouch_for_events_ahead_of_the_head() {
    let mut host = Host::new(1 << 20);
    host.chain.append(&events(2)).unwrap();
    let (head, key) = (host.head(), host.log().public_key());
    let pinned = super::Expected { key: key.as_ref(), ..Default::default() };
    assert!(host.log().verify_against(pinned).unwrap().valid);
    host.chain.append(&events(1)).unwrap();
    host.set(&head, &host.text());
    host.restart();
    assert!(host.verdict().valid);
    assert_eq!(host.log().verify_against(pinned).unwrap().broken_at, Some(2));
}
