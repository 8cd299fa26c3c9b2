//! The async and blocking clients for Tenon.
