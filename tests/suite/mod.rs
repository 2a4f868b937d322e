//! What every connector must pass, in standard SQL.

mod connecting;
mod faults;
mod keys;
mod loads;
mod names;
mod random;
mod selection;
mod structure;
mod types;
