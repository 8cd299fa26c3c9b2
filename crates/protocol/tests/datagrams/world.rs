//! A client, a server, their connection, and a network that loses, repeats and reorders datagrams.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tenon_protocol::control::{self, Command};
use tenon_protocol::datagram::{ClientEnd, MOST_BYTES, Output, ServerEnd, Target};
use tenon_protocol::frame::{self, Kind, View};
use tenon_protocol::reply::{self, Reply};
use tenon_protocol::{Operation, Request, RequestId, Session, Table};

const TICK: Duration = Duration::from_micros(250);
pub const SECOND: u64 = 4000;

/// The server's paths are numbers. The client starts here.
pub const HOME: u8 = 1;

#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// The share of datagrams that is lost, and again those repeated and those delayed.
    pub faults: f64,
    /// Larger datagrams are lost: to the server, and to the client.
    pub most_bytes: Option<[usize; 2]>,
}

pub enum Flight {
    Up(u8, Vec<u8>),
    Down(u8, Vec<u8>),
    /// A reply that the server has yet to make, and its size.
    Work(u32, usize),
}

pub struct World {
    pub rng: Rng,
    pub weather: Weather,
    start: Instant,
    pub tick: u64,
    pub client: ClientEnd,
    pub server: ServerEnd<u8>,
    pub client_out: Output,
    pub server_out: Output<u8>,
    pub place: u8,
    /// By the tick of arrival.
    pub flights: BTreeMap<u64, Vec<Flight>>,
    /// The connection, to the server and to the client.
    streams: [VecDeque<(u64, Vec<u8>)>; 2],
    /// For each request, how often it has run and been answered, and how many commands went before it.
    pub runs: Vec<u32>,
    answers: Vec<u32>,
    commands_before: Vec<u32>,
    commands: [u32; 2],
    /// How long the server takes over a request, at most.
    pub work_ticks: u64,
    /// How many datagrams and stream writes each end has made.
    pub datagrams: [u64; 2],
    pub writes: [u64; 2],
}

impl World {
    pub fn new(seed: u64, weather: Weather) -> Self {
        let target = Target { worker: 3, channel: 9 };
        let (server, offer) = ServerEnd::open(target, ([0; 4], 1).into(), MOST_BYTES);
        Self {
            rng: Rng::with_seed(seed),
            weather,
            start: Instant::now(),
            tick: 0,
            client: ClientEnd::new(&offer, 2 * TICK),
            server,
            client_out: Output::default(),
            server_out: Output::default(),
            place: HOME,
            flights: BTreeMap::new(),
            streams: Default::default(),
            runs: Vec::new(),
            answers: Vec::new(),
            commands_before: Vec::new(),
            commands: [0; 2],
            work_ticks: 1,
            datagrams: [0; 2],
            writes: [0; 2],
        }
    }

    /// A world whose client has proved its address, and in which nothing has been counted yet.
    pub fn settled(weather: Weather) -> Self {
        let mut world = Self::new(0, Weather::default());
        world.ask(Kind::Batch, &[1]);
        world.pass(SECOND / 10);
        Self { weather, datagrams: [0; 2], writes: [0; 2], ..world }
    }

    pub fn now(&self) -> Instant {
        self.start + TICK * self.tick as u32
    }

    /// Sends one frame, with a get for a key of each size. The reply to each is as large.
    pub fn ask(&mut self, kind: Kind, sizes: &[usize]) {
        let mut frames = Vec::new();
        let open = frame::begin(&mut frames, kind, View(5));
        for size in sizes {
            let operation = Operation::Get { table: Table::DEFAULT, key: &vec![0; *size] };
            let id = RequestId(self.runs.len() as u32);
            Request { id, session: Session(sizes.len() as u16), operation }.encode(&mut frames);
            self.runs.push(0);
            self.answers.push(0);
            self.commands_before.push(self.commands[0]);
        }
        open.finish(&mut frames);
        self.client.send(&mut frames, self.now(), &mut self.client_out);
    }

    pub fn command(&mut self) {
        let (mut frames, command) = (Vec::new(), Command::Cancel { request: 0 });
        control::Request { id: RequestId(0), session: Session(0), command }
            .encode_frame(&mut frames);
        self.commands[0] += 1;
        self.client.send(&mut frames, self.now(), &mut self.client_out);
    }

    pub fn pass(&mut self, ticks: u64) {
        (0..ticks).for_each(|_| self.step());
    }

    pub fn finish(&mut self) {
        let deadline = self.tick + 10 * SECOND;
        while self.answers.contains(&0) {
            assert!(self.tick < deadline, "a request is never answered");
            self.step();
        }
    }

    pub fn step(&mut self) {
        self.launch();
        self.tick += 1;
        for flight in self.flights.remove(&self.tick).unwrap_or_default() {
            self.land(flight);
        }
        for side in 0..2 {
            while self.streams[side].front().is_some_and(|(due, _)| *due <= self.tick) {
                let (_, bytes) = self.streams[side].pop_front().unwrap();
                self.read_stream(side, &bytes);
            }
        }
        if self.client.alarm().is_some_and(|at| at <= self.now()) {
            self.client.wake(self.now(), self.answers.contains(&0), &mut self.client_out);
        }
        if self.tick.is_multiple_of(SECOND) {
            self.server.pass_second(&mut self.server_out);
        }
    }

    /// Puts what both ends have to send on its way.
    fn launch(&mut self) {
        let (up, down) =
            (std::mem::take(&mut self.client_out), std::mem::take(&mut self.server_out));
        let place = self.place;
        up.burst.iter().for_each(|((), bytes)| self.fly(0, bytes, |it| Flight::Up(place, it)));
        down.burst.iter().for_each(|(to, bytes)| self.fly(1, bytes, |it| Flight::Down(to, it)));
        for (side, bytes) in [up.stream, down.stream].into_iter().enumerate() {
            let delay = if self.rng.f64() < self.weather.faults { 100 } else { 1 };
            self.writes[side] += u64::from(!bytes.is_empty());
            self.streams[side].extend((!bytes.is_empty()).then_some((self.tick + delay, bytes)));
        }
    }

    fn fly(&mut self, side: usize, bytes: &[u8], flight: impl Fn(Vec<u8>) -> Flight) {
        assert!(bytes.len() <= MOST_BYTES);
        self.datagrams[side] += 1;
        let Weather { faults, most_bytes } = self.weather;
        if self.rng.f64() < faults || most_bytes.is_some_and(|most| bytes.len() > most[side]) {
            return;
        }
        for _ in 0..1 + u8::from(self.rng.f64() < faults) {
            let delay = if self.rng.f64() < faults { self.rng.u64(2..1000) } else { 1 };
            self.flights.entry(self.tick + delay).or_default().push(flight(bytes.into()));
        }
    }

    pub fn land(&mut self, flight: Flight) {
        match flight {
            Flight::Up(from, bytes) => {
                let has_room = self.rng.f64() >= self.weather.faults;
                if let Ok(Some(it)) =
                    self.server.receive((from, &bytes), has_room, &mut self.server_out)
                {
                    self.run(it);
                }
            }
            Flight::Down(to, bytes) if to == self.place => {
                if let Ok(Some(it)) = self.client.receive(&bytes, self.now(), &mut self.client_out)
                {
                    self.answer(it);
                }
            }
            Flight::Down(..) => {}
            Flight::Work(id, size) => {
                let mut replies = Vec::new();
                let open = frame::begin(&mut replies, Kind::Replies, View::ANY);
                reply::encode_bytes(&mut replies, RequestId(id), Some(&vec![0; size]));
                open.finish(&mut replies);
                if !self.server.send(&replies, &mut self.server_out) {
                    self.server_out.stream.extend(replies);
                }
            }
        }
    }

    fn read_stream(&mut self, side: usize, mut bytes: &[u8]) {
        while let (before, Some((header, body))) = (bytes, frame::split(&mut bytes)) {
            let message = match (header.kind, side) {
                (Kind::Channel, 0) => {
                    self.server.receive_carried(body, &mut self.server_out).unwrap()
                }
                (Kind::Channel, _) => self.client.receive_carried(body).unwrap(),
                _ => Some(&before[..header.frame_bytes()]),
            };
            message
                .into_iter()
                .for_each(|it| if side == 0 { self.run(it) } else { self.answer(it) });
        }
        self.server.confirm_pauses(&mut self.server_out);
        assert!(bytes.is_empty());
    }

    fn run(&mut self, frame: &[u8]) {
        let (header, mut body) =
            frame::whole(frame, &[Kind::Batch, Kind::Pipeline, Kind::Control]).unwrap();
        if header.kind == Kind::Control {
            return self.commands[1] += 1;
        }
        assert_eq!(header.view, View(5));
        let requests = Vec::from_iter(std::iter::from_fn(|| Request::decode(&mut body).ok()));
        assert!(body.is_empty(), "a request was cut");
        for Request { id: RequestId(id), session, operation } in &requests {
            let Operation::Get { key, .. } = operation else { panic!("only gets are sent") };
            let is_whole = requests.len() == usize::from(session.0);
            assert!(is_whole || header.kind == Kind::Batch, "a pipeline was cut");
            assert_eq!(
                self.commands_before[*id as usize], self.commands[1],
                "a command was passed"
            );
            self.runs[*id as usize] += 1;
            let due = self.tick + self.rng.u64(self.work_ticks.div_ceil(2)..=self.work_ticks);
            self.flights.entry(due).or_default().push(Flight::Work(*id, key.len()));
        }
    }

    fn answer(&mut self, frame: &[u8]) {
        let (_, mut body) = frame::whole(frame, &[Kind::Replies]).unwrap();
        while !body.is_empty() {
            self.answers[Reply::decode(&mut body).unwrap().id.0 as usize] += 1;
        }
    }

    pub fn assert_exact(&mut self) {
        self.finish();
        self.pass(3 * SECOND);
        assert!(self.runs.iter().chain(&self.answers).all(|count| *count == 1));
        assert_eq!((self.server.kept_bytes(), self.client.alarm()), (0, None));
    }
}
