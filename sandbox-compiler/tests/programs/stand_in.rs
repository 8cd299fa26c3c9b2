//! Stands in for a compiler that a source has taken over: tries the one thing that its arguments
//! name, and prints `ok` or the kind of the error.

use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{env, fs, io};

unsafe extern "C" {
    fn syscall(number: i64, ...) -> i64;
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match attempt(&Vec::from_iter(arguments.iter().map(String::as_str))) {
        Ok(()) => print!("ok"),
        Err(error) => print!("{:?}", error.kind()),
    }
}

fn attempt(arguments: &[&str]) -> io::Result<()> {
    const O_TRUNC: i32 = 0o1000;
    match *arguments {
        ["read", path] => fs::read(path).map(drop),
        ["list", path] => fs::read_dir(path).map(drop),
        ["write", path] => fs::write(path, "changed"),
        ["truncate", path] => {
            fs::File::options().read(true).custom_flags(O_TRUNC).open(path).map(drop)
        }
        ["remove", path] => fs::remove_file(path),
        ["link", path] => fs::hard_link(path, "link"),
        ["chmod", path] => fs::set_permissions(path, PermissionsExt::from_mode(0o777)),
        ["fchmod", path] => fs::File::open(path)?.set_permissions(PermissionsExt::from_mode(0o777)),
        ["copy", path] => fs::copy(path, "copy").map(drop),
        ["run", path] => Command::new(path).output().map(drop),
        ["tcp", address] => TcpStream::connect(address).map(drop),
        ["udp", address] => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", address).map(drop),
        ["unix", path] => UnixStream::connect(path).map(drop),
        ["environment"] => Ok(env::vars().for_each(|(name, value)| print!("{name}={value} "))),
        ["call", ref numbers @ ..] => {
            let at = |index: usize| numbers.get(index).map_or(0, |it| it.parse::<i64>().unwrap());
            // SAFETY: the tests pass no pointers but null.
            let result = unsafe { syscall(at(0), at(1), at(2), at(3), at(4)) };
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        }
        _ => panic!("unknown arguments"),
    }
}
