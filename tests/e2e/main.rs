//! Runs the real binary on small workspaces. An ignored test needs a system tool, and
//! `scripts/test --all` runs it.

mod bad_input;
mod emit;
mod examples;
mod five_way;
mod genrules;
mod leases;
mod listing;
mod needs;
mod ninja_and_ctest;
mod placement;
mod probe;
mod promises;
mod python;
mod running;
mod sick_devices;
mod stopping;
mod workspace;
