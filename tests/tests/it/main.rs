//! Black-box tests of the built programs: one binary, with a module for each topic.

mod agents;
mod caches;
mod dashboard;
mod dotfiles;
mod editors;
mod export;
mod faults;
mod gate;
mod install;
mod jobs;
mod network;
mod packages;
mod policy;
mod probe;
mod queue;
mod schema;
mod secrets;
mod signals;
mod silence;
mod steps;
mod support;
mod sweep;
mod trail;
mod walls;
mod week;
mod yama;
