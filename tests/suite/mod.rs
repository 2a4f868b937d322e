//! What every connector must pass, in standard SQL.

mod connecting;
mod cursors;
mod deletes;
mod drift;
mod faults;
mod keys;
mod loads;
mod names;
mod random;
mod rejects;
mod selection;
mod structure;
mod sync_under_fault;
mod types;
mod verify;
