//! How many backends of a port pass Linode's health check, and how far that count can be believed.

/// Linode counts a backend as down until its first checks have passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub up: u32,
    pub down: u32,
    pub age: TallyAge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TallyAge {
    /// We have changed the port since it was counted.
    #[default]
    Outdated,
    /// Every backend is down, perhaps only because the checks have not had time.
    Early,
    Settled,
}

impl Tally {
    pub fn new(up: u32, down: u32) -> Self {
        let settled = Self { up, down, age: TallyAge::Settled };
        if settled.is_all_down() { Self { age: TallyAge::Early, ..settled } } else { settled }
    }

    pub fn is_all_down(self) -> bool {
        self.up == 0 && self.down > 0
    }

    /// A count that came with some other read, which may have followed the one `before` at once.
    pub fn read_after(self, before: Self) -> Self {
        match before.age {
            TallyAge::Settled if before.is_all_down() => Self { age: TallyAge::Settled, ..self },
            TallyAge::Outdated if !self.is_all_down() => Self { age: TallyAge::Outdated, ..self },
            _ => self,
        }
    }

    /// A count that was read after a wait for the checks. The port may have changed late in that wait, so it takes a
    /// second count to find all of its backends down.
    pub fn awaited_after(self, before: Self) -> Self {
        if before.age == TallyAge::Outdated { self } else { Self { age: TallyAge::Settled, ..self } }
    }
}
