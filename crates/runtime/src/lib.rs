//! Loads Tenon extensions and runs their functions as transactions.
