//! Commands for the user to paste.

use std::fmt::Write;

use kube::config::Kubeconfig;

use crate::kubernetes::Access;

/// Words that the user must fill in. The shell refuses to run a command while one of them is unset.
pub const REPOSITORY: &str = "${REPOSITORY:?}";
pub const TAG: &str = "${TAG:?}";
pub const CHART: &str = "${CHART:?}";
pub const CHART_VERSION: &str = "${CHART_VERSION:?}";

/// Each word reaches the program as it is here, but for the blanks above.
pub fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| open_blanks(quote(word.as_ref()))).collect::<Vec<_>>().join(" ")
}

/// Each word reaches the program exactly as it is here, whoever wrote it.
pub fn literal_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c)) {
        return word.into();
    }
    let mut quoted = String::from("'");
    for character in word.chars() {
        match character {
            '\'' => quoted.push_str(r"'\''"),
            // Printed as it is, it could make the terminal show another command than the one that is copied.
            control if control.is_control() => {
                for byte in control.to_string().bytes() {
                    let _ = write!(quoted, r"'$'\x{byte:02x}''");
                }
            }
            other => quoted.push(other),
        }
    }
    quoted + "'"
}

fn open_blanks(mut quoted: String) -> String {
    for blank in [REPOSITORY, TAG, CHART, CHART_VERSION] {
        quoted = quoted.replace(blank, &format!("'\"{blank}\"'"));
    }
    let quoted = quoted.strip_prefix("''\"").map_or(quoted.clone(), |rest| format!("\"{rest}"));
    quoted.strip_suffix("\"''").map_or(quoted.clone(), |rest| format!("{rest}\""))
}

/// `kubectl`, aimed at the cluster that was read, which need not be its current one.
pub fn kubectl(access: &Access) -> Vec<String> {
    aimed("kubectl", ["kubeconfig", "context", "server"], access)
}

pub fn helm(access: &Access) -> Vec<String> {
    aimed("helm", ["kubeconfig", "kube-context", "kube-apiserver"], access)
}

fn aimed(program: &str, flags: [&str; 3], access: &Access) -> Vec<String> {
    let values = [
        access.kubeconfig.as_ref().map(|path| path.display().to_string()),
        access.context.clone(),
        access.server.as_ref().map(ToString::to_string),
    ];
    let flags = flags.into_iter().zip(values).filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    [program.into()].into_iter().chain(flags).collect()
}

/// Spells out the file and context that were implied, for a command that may be pasted days later in another shell.
pub fn pinned(access: &Access) -> Access {
    let listed: Vec<_> = std::env::var_os("KUBECONFIG").iter().flat_map(std::env::split_paths).collect();
    let only_file = listed.first().filter(|_| listed.len() == 1);
    let file = access.kubeconfig.as_ref().or(only_file).and_then(|path| std::path::absolute(path).ok());
    let current = || file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).ok()?.current_context;
    let context = access.context.clone().or_else(current);
    Access { kubeconfig: file, context, server: access.server.clone() }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn through_bash(word: &str, repository: &str) -> Option<String> {
        let script = format!("printf %s {}", line([word]));
        let output = Command::new("bash").args(["-c", &script]).env("REPOSITORY", repository).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn any_word_survives_the_shell_and_shows_no_control_character() {
        for word in
            ["plain", "", "a b", "it's", "'", "'\"", "\"'", "\"", "*", "$(echo x) `echo y` !", "a\nb\x1b[2K\u{9b}"]
        {
            assert_eq!(through_bash(word, "").as_deref(), Some(word));
            assert!(!line([word]).contains(char::is_control));
        }
    }

    #[test]
    fn a_blank_is_filled_from_its_variable_or_stops_the_command() {
        let word = format!("image={REPOSITORY}");
        assert_eq!(through_bash(&word, "a b").as_deref(), Some("image=a b"));
        assert_eq!(through_bash(REPOSITORY, "a b").as_deref(), Some("a b"));
        assert_eq!(through_bash(&word, ""), None);
    }
}
