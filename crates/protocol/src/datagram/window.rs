//! Which numbers have come: all below a floor, and some of the next 64.

/// How far a window reaches above its floor.
pub const SPAN: u64 = u64::BITS as u64;

#[derive(Clone, Copy, Default)]
pub struct Window {
    pub floor: u64,
    /// Bit `n` stands for `floor + n`.
    pub bits: u64,
}

impl Window {
    pub fn contains(self, number: u64) -> bool {
        number.checked_sub(self.floor).is_none_or(|at| at < SPAN && self.bits >> at & 1 == 1)
    }

    /// Returns false if `number` has come before, or is out of reach.
    pub fn insert(&mut self, number: u64) -> bool {
        let is_new = !self.contains(number) && number - self.floor < SPAN && number < u64::MAX;
        if is_new {
            self.bits |= 1 << (number - self.floor);
            self.raise(self.bits.trailing_ones().into());
        }
        is_new
    }

    /// Brings `number` within reach. What falls below the floor counts as having come.
    pub fn reach(&mut self, number: u64) {
        self.raise(number.saturating_sub(SPAN - 1).saturating_sub(self.floor));
    }

    fn raise(&mut self, by: u64) {
        self.floor += by;
        self.bits = if by < SPAN { self.bits >> by } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_taken_once_and_only_within_reach() {
        let mut window = Window::default();
        let taken = [1, 1, 64, 63, 0, 0, 64, 65, 66].map(|number| window.insert(number));
        assert_eq!(taken, [true, false, false, true, true, false, true, true, false]);
    }

    #[test]
    fn what_is_left_behind_is_never_taken() {
        let mut window = Window::default();
        window.reach(100);
        assert_eq!([36, 37, 100].map(|number| window.insert(number)), [false, true, true]);
        window.reach(u64::MAX);
        assert_eq!([101, u64::MAX].map(|number| window.insert(number)), [false, false]);
    }
}
