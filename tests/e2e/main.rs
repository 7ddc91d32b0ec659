//! Runs the real binary on small workspaces. An ignored test needs a system tool, and
//! `scripts/test --all` runs it.

mod bad_input;
mod bundle;
mod checks;
mod commands;
mod compare;
mod dialect;
mod differential;
mod discover;
mod emit;
mod examples;
mod expectations;
mod five_way;
mod fixtures;
mod genrules;
mod leases;
mod listing;
mod needs;
mod ninja_and_ctest;
mod placement;
mod prebuilt;
mod probe;
mod promises;
mod python;
mod repositories;
mod running;
mod select;
mod sick_devices;
mod stopping;
mod workspace;
