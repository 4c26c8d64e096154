//! A governed machine, each test on a scratch system of its own.

mod policy;
