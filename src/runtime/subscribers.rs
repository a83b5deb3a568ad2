use std::cell::RefCell;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Each subscriber gets every message. One that stops reading must drop its receiver, or its messages pile up.
pub struct Subscribers<T>(RefCell<Vec<UnboundedSender<T>>>);

impl<T> Default for Subscribers<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Subscribers<T> {
    pub fn add(&self) -> UnboundedReceiver<T> {
        let (sender, receiver) = unbounded_channel();
        self.0.borrow_mut().push(sender);
        receiver
    }

    pub fn tell(&self, message: &T) {
        self.0.borrow_mut().retain(|sender| sender.send(message.clone()).is_ok());
    }
}
