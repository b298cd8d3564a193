//! Loads, registrations and reloads are `tracing` events, which `OPDOCK_LOG` shows.

use crate::support::*;
use std::sync::mpsc;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

const EVENTS: [&str; 5] = [
    "registering Global `logged.version`",
    "plugin.so from a private copy",
    "installed the plugin `logged`",
    "reloaded the plugin `logged`",
    "uninstalled the plugin `logged`",
];

fn live_a_life() {
    let builds = Builds::new("logged");
    reload(&install("logged", builds.build("plugin.so", &[])).unwrap()).unwrap();
    opdock::plugins::uninstall("logged").unwrap();
}

struct Recorder(mpsc::Sender<String>);

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "opdock"
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, text: &dyn std::fmt::Debug| {
            _ = self.0.send(format!("{text:?}"));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_subscriber_gets_the_events() {
    alone(&[], || {
        let (sender, events) = mpsc::channel();
        tracing::subscriber::with_default(Recorder(sender), live_a_life);
        let log: String = events.try_iter().collect();
        assert_eq!(EVENTS.map(|event| log.contains(event)), [true; 5], "{log}");
    });
}

#[test]
fn the_environment_chooses_what_goes_to_stderr() {
    let Some(mut command) = own_process() else { return live_a_life() };
    for (level, shown) in
        [("", [false; 5]), ("1", [false, true, true, true, true]), ("trace", [true; 5])]
    {
        let output = command.env("OPDOCK_LOG", level).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        assert_eq!(EVENTS.map(|event| log.contains(event)), shown, "{log}");
    }
}
