//! The commands that the door knows, and how to find one by its name.

use tenon_protocol::List;

/// How the server runs a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It decides whose the next commands are, or whether they are queued. So it is taken as it is read.
    Gate,
    /// It is about the connection or the server, and touches no record.
    Connection,
    /// It reads some records.
    Read,
    /// It may write some.
    Write,
    /// It runs a function.
    Call,
    /// It is about whole tables.
    Table,
    /// It manages extensions.
    Library,
    /// No client can send it.
    Own,
}

/// What there is to know of a command before its arguments are read.
#[derive(Debug)]
pub struct Spec {
    /// In lower case, with a `|` before a subcommand.
    pub name: &'static str,
    /// How many words it has with its name; if negative, at least that many.
    pub arity: i8,
    /// How it is run.
    pub class: Class,
    /// Its arguments, for people.
    pub usage: &'static str,
}

impl Spec {
    #[inline]
    pub(crate) fn takes(&self, words: usize) -> bool {
        let least = usize::from(self.arity.unsigned_abs());
        words == least || (self.arity < 0 && words > least)
    }
}

macro_rules! verbs {
    ($($class:ident { $($verb:ident $name:literal $arity:literal $usage:literal;)* })*) => {
        /// A command, or a subcommand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Verb {
            $($(#[doc = concat!("`", $name, " ", $usage, "`")] $verb,)*)*
        }

        impl Verb {
            /// All, by their numbers.
            pub const ALL: &[Self] = &[$($(Self::$verb,)*)*];
        }

        const SPECS: &[Spec] =
            &[$($(Spec { name: $name, arity: $arity, class: Class::$class, usage: $usage },)*)*];
    };
}

verbs! {
    Read {
        Get "get" 2 "key";
        Mget "mget" -2 "key...";
        Strlen "strlen" 2 "key";
        GetRange "getrange" 4 "key start end";
        Substr "substr" 4 "key start end";
        Exists "exists" -2 "key...";
        Touch "touch" -2 "key...";
        Type "type" 2 "key";
        Ttl "ttl" 2 "key";
        Pttl "pttl" 2 "key";
        ExpireTime "expiretime" 2 "key";
        PexpireTime "pexpiretime" 2 "key";
        Scan "scan" -2 "cursor [MATCH pattern] [COUNT count] [TYPE type]";
    }
    Write {
        Set "set" -3 "key value [NX|XX|IFEQ value] [GET] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]";
        SetNx "setnx" 3 "key value";
        SetEx "setex" 4 "key s value";
        PsetEx "psetex" 4 "key ms value";
        GetSet "getset" 3 "key value";
        GetDel "getdel" 2 "key";
        GetEx "getex" -2 "key [EX s|PX ms|EXAT s|PXAT ms|PERSIST]";
        Mset "mset" -3 "key value [key value]...";
        MsetNx "msetnx" -3 "key value [key value]...";
        Incr "incr" 2 "key";
        Decr "decr" 2 "key";
        IncrBy "incrby" 3 "key amount";
        DecrBy "decrby" 3 "key amount";
        IncrByFloat "incrbyfloat" 3 "key amount";
        Append "append" 3 "key value";
        SetRange "setrange" 4 "key offset value";
        Del "del" -2 "key...";
        Unlink "unlink" -2 "key...";
        Rename "rename" 3 "key newkey";
        RenameNx "renamenx" 3 "key newkey";
        Expire "expire" -3 "key s [NX|XX|GT|LT]";
        Pexpire "pexpire" -3 "key ms [NX|XX|GT|LT]";
        ExpireAt "expireat" -3 "key unix-s [NX|XX|GT|LT]";
        PexpireAt "pexpireat" -3 "key unix-ms [NX|XX|GT|LT]";
        Persist "persist" 2 "key";
    }
    Call {
        Fcall "fcall" -3 "extension.function numkeys [key...] [arg...]";
        FcallRo "fcall_ro" -3 "extension.function numkeys [key...] [arg...]";
        FcallOnce "fcall_once" -4 "idempotency-key extension.function numkeys [key...] [arg...]";
    }
    Table {
        Keys "keys" 2 "pattern";
        DbSize "dbsize" 1 "";
        FlushDb "flushdb" -1 "[SYNC|ASYNC]";
        FlushAll "flushall" -1 "[SYNC|ASYNC]";
    }
    Library {
        FunctionLoad "function|load" -3 "[REPLACE] source";
        FunctionList "function|list" -2 "[LIBRARYNAME pattern] [WITHCODE]";
        FunctionDelete "function|delete" 3 "extension";
        FunctionFlush "function|flush" -2 "[SYNC|ASYNC]";
    }
    Gate {
        Auth "auth" -2 "[tenant] token";
        Hello "hello" -1 "[2|3 [AUTH tenant token] [SETNAME name]]";
        Multi "multi" 1 "";
        Exec "exec" 1 "";
        Discard "discard" 1 "";
        Reset "reset" 1 "";
        Quit "quit" -1 "";
    }
    Connection {
        Ping "ping" -1 "[message]";
        Echo "echo" 2 "message";
        Select "select" 2 "table";
        Watch "watch" -2 "key...";
        Unwatch "unwatch" 1 "";
        Time "time" 1 "";
        ReadOnly "readonly" 1 "";
        ReadWrite "readwrite" 1 "";
        Info "info" -1 "[section...]";
        ClientId "client|id" 2 "";
        ClientGetName "client|getname" 2 "";
        ClientSetName "client|setname" 3 "name";
        ClientSetInfo "client|setinfo" 4 "LIB-NAME|LIB-VER value";
        ClientInfo "client|info" 2 "";
        ClientList "client|list" -2 "[TYPE type|ID id...]";
        ClientHelp "client|help" 2 "";
        ClusterSlots "cluster|slots" 2 "";
        ClusterShards "cluster|shards" 2 "";
        ClusterNodes "cluster|nodes" 2 "";
        ClusterInfo "cluster|info" 2 "";
        ClusterMyId "cluster|myid" 2 "";
        ClusterKeySlot "cluster|keyslot" 3 "key";
        ClusterHelp "cluster|help" 2 "";
        ConfigGet "config|get" -3 "pattern...";
        ConfigHelp "config|help" 2 "";
        FunctionHelp "function|help" 2 "";
        Command "command" 1 "";
        CommandCount "command|count" 2 "";
        CommandInfo "command|info" -2 "[command...]";
        CommandDocs "command|docs" -2 "[command...]";
        CommandHelp "command|help" 2 "";
    }
    Own {
        Refused "(refused)" -1 "...";
        Say "(say)" 2 "reply";
        SayAndUnwatch "(say and unwatch)" 2 "reply";
        Greet "(greet)" -2 "protocol [name]";
        StartOver "(start over)" 1 "";
        Transaction "(transaction)" 2 "commands";
    }
}

/// Short names of letters as words, each with its verb, at the places that they hash to.
static SHORT_NAMES: [(u64, Verb); 256] = {
    let (mut slots, mut number) = ([(0, Verb::Refused); 256], SPECS.len());
    // Where two meet, the earlier and commoner stays.
    while number > 0 {
        number -= 1;
        let (name, mut word, mut at) = (SPECS[number].name.as_bytes(), 0, 0);
        while at < name.len() && at < 8 && name[at].is_ascii_lowercase() {
            word |= (name[at] as u64) << (8 * at);
            at += 1;
        }
        if at == name.len() && !matches!(Verb::ALL[number], Verb::Command) {
            slots[slot_of(word)] = (word, Verb::ALL[number]);
        }
    }
    slots
};

#[inline(always)]
const fn slot_of(word: u64) -> usize {
    (word.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize
}

impl Verb {
    /// Its name, arity and class.
    #[inline(always)]
    pub fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    /// The subcommands of the command with this name.
    pub fn family(name: &[u8]) -> impl Iterator<Item = (Self, &'static str)> {
        Self::ALL.iter().filter_map(move |verb| {
            let (family, rest) = verb.spec().name.split_at_checked(name.len())?;
            let own = rest.strip_prefix('|')?;
            family.as_bytes().eq_ignore_ascii_case(name).then_some((*verb, own))
        })
    }

    pub(crate) fn has_subcommands(name: &[u8]) -> bool {
        Self::family(name).next().is_some()
    }

    /// The verb that the first `len` of `bytes` name, if that is quickly told.
    #[inline(always)]
    pub(crate) fn short(len: usize, bytes: &[u8]) -> Option<Self> {
        let word = u64::from_le_bytes(*bytes.first_chunk().filter(|_| (1..=8).contains(&len))?);
        // Only a letter becomes a letter by this bit.
        let word = (word | 0x2020_2020_2020_2020) & u64::MAX >> (64 - 8 * len);
        let (known, verb) = SHORT_NAMES[slot_of(word)];
        (known == word).then_some(verb)
    }

    /// The verb that the first one or two of `words` name, in any case.
    pub(crate) fn find(mut words: List) -> Option<Self> {
        let name = words.next().filter(|name| !name.contains(&b'|'))?;
        let is_it = |verb: &&Self| verb.spec().name.as_bytes().eq_ignore_ascii_case(name);
        match (
            Self::ALL.iter().find(is_it).filter(|it| it.spec().class != Class::Own),
            words.next(),
        ) {
            (Some(Self::Command) | None, Some(next)) => {
                let is_next = |(_, own): &(_, &str)| own.as_bytes().eq_ignore_ascii_case(next);
                Self::family(name).find(is_next).map(|(verb, _)| verb)
            }
            (verb, _) => verb.copied(),
        }
    }
}
