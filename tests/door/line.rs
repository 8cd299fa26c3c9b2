//! A connection to the door that shows each reply as one line.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tenon_client::Url;

pub struct Line(pub BufReader<TcpStream>);

impl Line {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_write_timeout(Some(Duration::from_secs(120))).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn sign_in(address: &str, url: &Url) -> Self {
        let mut line = Self::connect(address);
        line.check(&format!("AUTH {} {}", url.name, url.token.0), "+OK");
        line
    }

    /// Sends inline commands, which `;` parts, in one write. Returns how many they are.
    pub fn send(&mut self, commands: &str) -> usize {
        self.0.get_mut().write_all((commands.replace(';', "\r\n") + "\r\n").as_bytes()).unwrap();
        commands.split(';').count()
    }

    /// The same, and returns their replies with `; ` between them.
    pub fn ask(&mut self, commands: &str) -> String {
        (0..self.send(commands)).map(|_| self.reply()).collect::<Vec<_>>().join("; ")
    }

    #[track_caller]
    pub fn check(&mut self, commands: &str, replies: &str) {
        assert_eq!(self.ask(commands), replies);
    }

    /// Sends one command, whose words may be any text.
    pub fn ask_words(&mut self, words: &[&str]) -> String {
        let bulks = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len()));
        let command = format!("*{}\r\n{}", words.len(), bulks.collect::<String>());
        self.0.get_mut().write_all(command.as_bytes()).unwrap();
        self.reply()
    }

    /// A bulk string is shown bare, an array or a map in brackets, and the end of the stream as `EOF`.
    pub fn reply(&mut self) -> String {
        let mut head = String::new();
        if self.0.read_line(&mut head).unwrap() == 0 {
            return "EOF".into();
        }
        let head = head.strip_suffix("\r\n").unwrap();
        match (&head[..1], head[1..].parse::<usize>()) {
            ("$" | "=", Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).unwrap();
                String::from_utf8_lossy(&bytes[..len]).into()
            }
            (kind @ ("*" | "~" | "%"), Ok(len)) => {
                let items = (0..if kind == "%" { 2 * len } else { len }).map(|_| self.reply());
                format!("[{}]", items.collect::<Vec<_>>().join(" "))
            }
            _ => head.into(),
        }
    }
}
