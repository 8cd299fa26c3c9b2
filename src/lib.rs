//! The package of the `tenon` binary. As a library it is empty: depend on `tenon-client` to reach a
//! server, `tenon-store` to embed the store, or `tenon-server` to run a server.
//!
//! ```no_run
//! let client = tenon_client::blocking::Client::connect("tenon://shop:TOKEN@127.0.0.1:7411")?;
//! client.put("greeting", "hello")?;
//! # Ok::<(), tenon_client::Error>(())
//! ```

/// Has `cargo test` compile the manual's examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/client.md")]
    struct Client;

    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
}
