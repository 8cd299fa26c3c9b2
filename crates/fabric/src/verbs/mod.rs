//! The verbs back end.
