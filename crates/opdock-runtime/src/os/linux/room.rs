//! Libraries stay mapped for good, so loads are refused before the process runs out of resources.

use opdock_core::{Result, ensure};
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Fails if the process is nearly out of thread-local keys or memory mappings.
pub(crate) fn check_room() -> Result<()> {
    static HAS_LOADED: AtomicBool = AtomicBool::new(false);
    match HAS_LOADED.swap(true, Ordering::Relaxed) {
        true => check_keys().and_then(|()| check_mappings()),
        false => Ok(()),
    }
}

/// Each build of a library may take a thread-local key for good. Rust's standard library does once
/// it is asked about threads, and it aborts the process when there is none left.
fn check_keys() -> Result<()> {
    const SPARE_KEYS: usize = 32;
    let create = |_| {
        let mut key = 0;
        // SAFETY: `key` is writable, and there is no destructor.
        (unsafe { libc::pthread_key_create(&mut key, None) } == 0).then_some(key)
    };
    let keys: Vec<_> = (0..SPARE_KEYS).map_while(create).collect();
    for &key in &keys {
        // SAFETY: the key is ours, and was never used.
        unsafe { libc::pthread_key_delete(key) };
    }
    ensure!(
        keys.len() == SPARE_KEYS,
        OSError,
        "the process has almost no thread-local keys left, as earlier builds keep theirs: restart it"
    );
    Ok(())
}

/// Fails near `vm.max_map_count`, at which no thread starts and no large allocation succeeds.
///
/// Counting the mappings is slow. Each takes at least a page, so the last count is reused until the
/// process's size has changed by as many pages as there were mappings to spare.
fn check_mappings() -> Result<()> {
    const SPARE_MAPPINGS: usize = 2048;
    static COUNTED_AT: AtomicUsize = AtomicUsize::new(0);
    static SLACK: AtomicUsize = AtomicUsize::new(0);
    let Some(pages) = first_number("/proc/self/statm") else { return Ok(()) };
    if pages.abs_diff(COUNTED_AT.load(Ordering::Relaxed)) < SLACK.load(Ordering::Relaxed) {
        return Ok(());
    }
    let Some(limit) = first_number("/proc/sys/vm/max_map_count") else { return Ok(()) };
    let mut maps = BufReader::with_capacity(1 << 16, std::fs::File::open("/proc/self/maps")?);
    let mut used = 0;
    while maps.skip_until(b'\n')? > 0 {
        used += 1;
    }
    COUNTED_AT.store(pages, Ordering::Relaxed);
    SLACK.store(limit.saturating_sub(used + SPARE_MAPPINGS).min(used), Ordering::Relaxed);
    ensure!(
        used + SPARE_MAPPINGS <= limit,
        OSError,
        "the process has {used} of the {limit} memory mappings that it may, and earlier builds keep theirs: \
         restart it, or raise vm.max_map_count"
    );
    Ok(())
}

fn first_number(file: &str) -> Option<usize> {
    std::fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}
