//! Reads a text file as an editor saves it.

use std::collections::VecDeque;
use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const CHUNK_BYTES: usize = 8 << 10;

/// No UTF-8 has this byte.
const MALFORMED: u8 = 0xff;

/// UTF-16 becomes UTF-8, and a byte-order mark at the start goes. What is malformed in either comes
/// out as malformed UTF-8, for the caller to refuse at its line.
pub struct Decoded<R> {
    input: R,
    state: State,
    ready: VecDeque<u8>,
}

enum State {
    Start,
    Bytes,
    Utf16(Decoder),
    End,
}

impl<R: Read> Decoded<R> {
    pub fn new(input: R) -> Self {
        Self { input, state: State::Start, ready: VecDeque::new() }
    }

    fn read_mark(&mut self) -> io::Result<State> {
        let mut start = Vec::new();
        self.input.by_ref().take(3).read_to_end(&mut start)?;
        let (encoding, mark_bytes) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
        if encoding == UTF_8 {
            self.ready.extend(&start[mark_bytes..]);
            return Ok(State::Bytes);
        }
        let mut decoder = encoding.new_decoder_without_bom_handling();
        transcode(&mut decoder, &start[mark_bytes..], false, &mut self.ready);
        Ok(State::Utf16(decoder))
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() {
            match &mut self.state {
                State::Start => self.state = self.read_mark()?,
                State::Bytes => return self.input.read(out),
                State::Utf16(decoder) => {
                    let mut chunk = [0; CHUNK_BYTES];
                    let length = self.input.read(&mut chunk)?;
                    transcode(decoder, &chunk[..length], length == 0, &mut self.ready);
                    if length == 0 {
                        self.state = State::End;
                    }
                }
                State::End => break,
            }
        }
        self.ready.read(out)
    }
}

fn transcode(decoder: &mut Decoder, mut bytes: &[u8], is_last: bool, out: &mut VecDeque<u8>) {
    let mut chunk = [0; CHUNK_BYTES];
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(bytes, &mut chunk, is_last);
        out.extend(&chunk[..written]);
        bytes = &bytes[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => out.push_back(MALFORMED),
        }
    }
}
