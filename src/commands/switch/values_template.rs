//! Edits a HelmChartProxy's `valuesTemplate`. It is a Go template that only renders to YAML, so this works on lines,
//! and refuses what it cannot be sure of.

use regex_lite::Regex;
use serde_json::json;

use super::Image;

/// `template` with this image and these `extraArgs`, or why not.
pub fn with(template: &str, image: &Image, arguments: &[String]) -> Result<String, &'static str> {
    let has = |pattern| Regex::new(pattern).expect("the pattern is valid").is_match(template);
    if has(r"apiToken[\x22']?\s*:|://[^/\s]*@") {
        return Err("its valuesTemplate may hold a secret, which the command would show");
    }
    if has(r"(?m)^(\s*\{|---|[\x22'])|\A\s*?^[ \t]+[^#\s]") {
        return Err("its valuesTemplate is more than plain keys and values");
    }
    if !arguments.is_empty() && has(r"(?m)^extraArgs\s*:") {
        return Err("its valuesTemplate has extraArgs already");
    }

    let mut lines: Vec<_> = template.lines().map(String::from).collect();
    let is_image = |line: &String| line.strip_prefix("image").is_some_and(|rest| rest.trim_start().starts_with(':'));
    let heading = lines.iter().rposition(is_image).unwrap_or_else(|| {
        lines.push("image:".into());
        lines.len() - 1
    });
    if lines[heading].split('#').next().map(str::trim_end) != Some("image:") {
        return Err("its valuesTemplate has image on one line");
    }
    let is_filler = |line: &String| line.trim().is_empty() || line.trim_start().starts_with('#');
    let length = lines[heading + 1..].iter().take_while(|line| line.starts_with(' ') || is_filler(line)).count();
    let mut block: Vec<_> = lines.drain(heading + 1..=heading + length).collect();
    let width = block.iter().find(|line| !is_filler(line)).map_or(2, |line| line.len() - line.trim_start().len());
    for (key, value) in [("tag", &image.tag), ("repository", &image.repository)] {
        let start = format!("{:width$}{key}:", "");
        block.retain(|line| !line.starts_with(&start));
        block.insert(0, format!("{start} {}", json!(value)));
    }
    lines.splice(heading + 1..=heading, block);
    if !arguments.is_empty() {
        lines.push(format!("extraArgs: {}", json!(arguments)));
    }
    Ok(lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(template: &str, arguments: &[String]) -> Result<String, &'static str> {
        with(template, &Image::parse("r.example/ccm:1.10").unwrap(), arguments)
    }

    #[test]
    fn the_image_is_set_and_every_other_line_is_kept() {
        let ours = "image:\n  repository: \"r.example/ccm\"\n  tag: \"1.10\"\n";
        for (template, wanted) in [
            ("", ours.to_owned()),
            ("vpcNames: {{ .Cluster.metadata.name }}", format!("vpcNames: {{{{ .Cluster.metadata.name }}}}\n{ours}")),
            ("image:\n  pullPolicy: Never\nenv: []\n", format!("{ours}  pullPolicy: Never\nenv: []\n")),
            ("image:\r\n  tag: v0.9.1\r\n# mirror\r\n  repository: go\r\n", format!("{ours}# mirror\n")),
            ("image:\n    tag: v1\nother:\n    tag: kept\n", ours.replace("  ", "    ") + "other:\n    tag: kept\n"),
        ] {
            assert_eq!(edited(template, &[]), Ok(wanted), "{template}");
        }
        assert_eq!(edited("", &["--a=b,c".into()]), Ok(format!("{ours}extraArgs: [\"--a=b,c\"]\n")));
    }

    #[test]
    fn a_template_that_is_secret_or_not_plain_is_refused() {
        for template in [
            "apiToken: abc",
            "env:\n- {name: HTTPS_PROXY, value: 'http://user:password@proxy'}",
            "image: {tag: v1}",
            "\"image\":\n  tag: v1",
            "{{ if .X }}\nimage:\n  tag: v1\n{{ end }}",
            "\n  image:\n    tag: v1",
            "extraArgs:\n- --v=2",
        ] {
            assert!(edited(template, &["--a".into()]).is_err(), "{template}");
        }
    }
}
