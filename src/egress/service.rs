//! The threads behind a run's network. They start when the command first uses it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::gate::Gate;
use super::tally::Entry;
use super::{LINGER, broker, resolver};

pub struct Service {
    stop: oneshot::Sender<()>,
    threads: [JoinHandle<()>; 2],
}

impl Service {
    pub fn start(gate: &Arc<Gate>, channel: OwnedFd, resolvers: Vec<OwnedFd>) -> io::Result<Self> {
        crate::sandbox::caps::allow_most_descriptors();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(32)
            .build()?;
        runtime.spawn(broker::serve(gate.clone(), channel, gate.busy()));
        for socket in resolvers {
            runtime.spawn(resolver::serve(gate.clone(), socket));
        }
        let (stop, stopped) = oneshot::channel();
        let (queue, recording, serving) = (gate.tally.open_queue(), gate.clone(), gate.clone());
        let record = move || recording.tally.write_until_end(&queue);
        let serve = move || {
            runtime.block_on(async {
                let _ = stopped.await;
                let _ = timeout(2 * LINGER, serving.work.closed()).await;
                for subscription in &serving.subscriptions {
                    subscription.finish_renewal().await;
                }
            });
            // Drops every task, which settles the open bills, and waits for no lookup.
            runtime.shutdown_background();
            serving.tally.send(Entry::End);
        };
        let threads = [
            thread::Builder::new().name("egress-audit".to_owned()).spawn(record)?,
            thread::Builder::new().name("egress".to_owned()).spawn(serve)?,
        ];
        Ok(Self { stop, threads })
    }

    pub fn stop(self) {
        drop(self.stop);
        // A thread that panicked has said so already.
        self.threads.into_iter().rev().for_each(|thread| drop(thread.join()));
    }
}
