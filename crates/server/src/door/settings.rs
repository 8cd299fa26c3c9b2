//! What a connection has chosen, and the commands that change or show that.

use std::fmt::Write;
use std::sync::Arc;

use tenon_dispatch::Account;
use tenon_protocol::List;
use tenon_resp::{Command, Protocol, Refusal, Verb, Writer};
use tenon_store::Table;
use tenon_store::engine::Turn;

use super::about::{self, REDIS_VERSION};
use super::client::Client;
use super::records::{Outcome, integer, is_word, leading};
use super::watched::Watched;
use crate::tenants::Grant;

/// The longest name of a connection, or of its library.
const NAME_BYTES: usize = 256;

#[derive(Clone, Default)]
pub struct Settings {
    pub table: Table,
    pub protocol: Protocol,
    name: Option<Arc<str>>,
    library_name: Option<Arc<str>>,
    library_version: Option<Arc<str>>,
}

impl Settings {
    /// Runs a command that touches no record. These are the settings of `client`, or will be.
    pub fn apply(
        &mut self,
        command: Command,
        (client, grant, turn): (&Client, &Grant, &Turn),
        out: &mut Vec<u8>,
    ) -> Outcome {
        let (reply, [first, second, third]) =
            (&mut self.protocol.writer(out), leading(command.args));
        match command.verb {
            Verb::Select => {
                let number = i32::try_from(integer(first)?).map_err(
                    |_| "ERR value is out of range, value must between -2147483648 and 2147483647",
                )?;
                self.table =
                    Table::new(number.try_into().map_err(|_| "ERR DB index is out of range")?);
                reply.ok();
            }
            Verb::Unwatch | Verb::SayAndUnwatch | Verb::StartOver => {
                *client.watched.lock() = Watched::default();
                match command.verb {
                    Verb::Unwatch => reply.ok(),
                    Verb::SayAndUnwatch => reply.out.extend_from_slice(first),
                    _ => {
                        (self.table, self.protocol, self.name) = Default::default();
                        reply.status("RESET");
                    }
                }
            }
            Verb::Greet => self.greet(command.args, client, out)?,
            Verb::ClientId => reply.integer(client.id as i64),
            Verb::ClientGetName => reply.optional(self.name.as_deref().map(str::as_bytes)),
            Verb::ClientSetName => {
                self.name = check_name(second, b"Client names")?;
                reply.ok();
            }
            Verb::ClientSetInfo => {
                let place = match second {
                    _ if is_word(second, "lib-name") => &mut self.library_name,
                    _ if is_word(second, "lib-ver") => &mut self.library_version,
                    _ => return Err(Refusal::quoting("ERR Unrecognized option '", second, "'")),
                };
                *place = check_name(third, second)?;
                reply.ok();
            }
            Verb::ClientInfo => reply.text(&self.describe(client, grant)),
            Verb::ClientList => self.list_clients(command.args, (client, grant), reply)?,
            _ => about::apply(command, (&client.door, grant, turn), reply)?,
        }
        Ok(())
    }

    fn greet(&mut self, mut args: List, client: &Client, out: &mut Vec<u8>) -> Outcome {
        let protocol = args.next().unwrap_or_default();
        if let Some(name) = args.next() {
            self.name = check_name(name, b"Client names")?;
        }
        self.protocol = match protocol {
            b"2" => Protocol::Two,
            b"3" => Protocol::Three,
            _ => self.protocol,
        };
        let reply = &mut self.protocol.writer(out);
        reply.map(7);
        ["server", "tenon", "version", REDIS_VERSION, "proto"]
            .iter()
            .for_each(|it| reply.bytes(it));
        reply.integer(self.protocol as i64);
        reply.bytes("id");
        reply.integer(client.id as i64);
        ["mode", client.door.mode(), "role", "master", "modules"]
            .iter()
            .for_each(|it| reply.bytes(it));
        reply.array(0);
        Ok(())
    }

    fn list_clients(
        &self,
        args: List,
        (own, grant): (&Client, &Grant),
        reply: &mut Writer,
    ) -> Outcome {
        let mut clients = own.door.clients_of(grant.account.id());
        match &args.skip(1).collect::<Vec<_>>()[..] {
            [] => {}
            [word, kind] if is_word(word, "type") => clients.retain(|_| is_word(kind, "normal")),
            [word, ids @ ..] if is_word(word, "id") && !ids.is_empty() => {
                let mut ids = ids.iter().map(|id| integer(id)).collect::<Outcome<Vec<_>>>()?;
                ids.sort_unstable();
                clients.retain(|client| ids.binary_search(&(client.id as i64)).is_ok());
            }
            _ => return Err(Refusal::syntax()),
        }
        let describe = |client: &Arc<Client>| match client.id == own.id {
            true => self.describe(own, grant),
            false => client.settings.lock().describe(client, grant),
        };
        reply.text(&clients.iter().map(describe).collect::<String>());
        Ok(())
    }

    fn describe(&self, client: &Client, grant: &Grant) -> String {
        let mut line = format!("id={}", client.id);
        client.addresses.inspect(|[own, local]| _ = write!(line, " addr={own} laddr={local}"));
        let [name, library, version] = [&self.name, &self.library_name, &self.library_version]
            .map(|it| it.as_deref().unwrap_or_default());
        let (age, table) = (client.connected.elapsed().as_secs(), self.table.number());
        let (user, protocol) = (&grant.name, self.protocol as u8);
        line + &format!(
            " name={name} age={age} flags=N db={table} sub=0 psub=0 user={user} resp={protocol} lib-name={library} lib-ver={version}\n"
        )
    }
}

/// An empty one is none.
pub fn check_name(name: &[u8], what: &[u8]) -> Outcome<Option<Arc<str>>> {
    if !name.iter().all(u8::is_ascii_graphic) {
        return Err(Refusal::quoting(
            "ERR ",
            what,
            " cannot contain spaces, newlines or special characters.",
        ));
    } else if name.len() > NAME_BYTES {
        return Err(Refusal::quoting(
            "ERR ",
            what,
            &format!(" cannot have over {NAME_BYTES} bytes"),
        ));
    }
    Ok((!name.is_empty()).then(|| String::from_utf8_lossy(name).into()))
}
