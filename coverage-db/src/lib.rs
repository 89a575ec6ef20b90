//! coverage-db
