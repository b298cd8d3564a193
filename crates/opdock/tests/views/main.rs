//! Views, copies and the overlap test, against plain arithmetic on offsets.

#[path = "../common/allocations.rs"]
mod allocations;
mod changes;
mod copies;
mod layouts;
mod overlap;
mod parts;
mod rows;
