//! The only way to standard error. A reader that has left or stopped reading costs lines and nothing else, and no
//! text that looks like a token gets through.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, Write},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

const MAX_WAITING_BYTES: usize = 1 << 20;
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);
/// A Linode token has 64 hexadecimal digits. The longest word that we have reason to show, a host UUID, has 40.
const LONGEST_WORD: usize = 40;
/// Anything shorter is a placeholder, which would be found in ordinary words too.
const SHORTEST_TOKEN: usize = 16;

enum Message {
    Text(String),
    Flush(Sender<()>),
}

static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static LOST: AtomicUsize = AtomicUsize::new(0);
/// Only this thread ever blocks on the reader.
static WRITER: LazyLock<Sender<Message>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    // Without the thread, sending fails and lines are lost.
    let _ = std::thread::Builder::new().name("stderr".into()).spawn(|| write_out(receiver));
    sender
});

/// Known by value, whatever they look like.
static OWN_TOKENS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let values = ["LINODE_API_TOKEN", "LINODE_TOKEN"].into_iter().flat_map(std::env::var);
    values.map(|value| value.trim().to_owned()).filter(|token| token.len() >= SHORTEST_TOKEN).collect()
});

/// In place of `eprintln!`.
pub fn line(text: impl Display) {
    write(&format!("{text}\n"));
}

/// In place of `eprint!`.
pub fn write(text: &str) {
    if WAITING_BYTES.load(Relaxed) > MAX_WAITING_BYTES {
        LOST.fetch_add(1, Relaxed);
        return;
    }
    let text = redact(text).into_owned();
    WAITING_BYTES.fetch_add(text.len(), Relaxed);
    let _ = WRITER.send(Message::Text(text));
}

/// Gives the lines so far a moment to be written. Call it before the process ends.
pub fn flush() {
    let (done, wait) = mpsc::channel();
    if WAITING_BYTES.load(Relaxed) > 0 && WRITER.send(Message::Flush(done)).is_ok() {
        let _ = wait.recv_timeout(FLUSH_DEADLINE);
    }
}

fn write_out(messages: Receiver<Message>) {
    for message in messages {
        match message {
            Message::Text(text) => {
                let _ = io::stderr().write_all(text.as_bytes());
                let caught_up = WAITING_BYTES.fetch_sub(text.len(), Relaxed) == text.len();
                if caught_up && LOST.load(Relaxed) > 0 {
                    let lines = LOST.swap(0, Relaxed);
                    tracing::warn!(lines, "log lines were lost while standard error was full");
                }
            }
            Message::Flush(done) => {
                let _ = done.send(());
            }
        }
    }
}

/// Errors quote what users typed, and a token can be pasted into any setting.
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut redacted = Cow::Borrowed(text);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let suspects = words.filter(|word| word.len() > LONGEST_WORD && word.contains(|c: char| c.is_ascii_digit()));
    for secret in suspects.chain(OWN_TOKENS.iter().map(String::as_str)) {
        if redacted.contains(secret) {
            redacted = redacted.replace(secret, "[redacted]").into();
        }
    }
    redacted
}

/// For the log, which writes each line in one piece.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_hidden_wherever_it_stands_and_names_are_not() {
        let token = "ab12".repeat(16);
        let host = "0f".repeat(20);
        for (text, expected) in [
            (format!("cannot read {token:?}"), r#"cannot read "[redacted]""#.into()),
            (format!("--x={token},é{}", token.to_uppercase()), "--x=[redacted],é[redacted]".into()),
            (format!("/run/{}", &token[..50]), "/run/[redacted]".into()),
            (format!("host-uuid={host}"), format!("host-uuid={host}")),
            ("a".repeat(63), "a".repeat(63)),
        ] {
            assert_eq!(redact(&text), expected);
        }
    }
}
