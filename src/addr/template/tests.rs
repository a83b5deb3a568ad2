use nix::net::if_::InterfaceFlags as Flags;
use proptest::prelude::*;

use super::{syntax::MAX_NESTING, *};
use crate::addr::host::Address;

fn host() -> Host {
    let ethernet = Flags::IFF_BROADCAST | Flags::IFF_MULTICAST;
    let up = Flags::IFF_UP | Flags::IFF_RUNNING;
    let interfaces = [
        ("lo", up | Flags::IFF_LOOPBACK, "127.0.0.1/8 ::1/128"),
        ("vlan", up | ethernet, "10.8.0.29/16 10.8.0.4/24 fd00:8::4/64"),
        ("wan", up | ethernet, "45.33.2.7/24 192.168.200.7/17 2600:3c01::7/64 fe80::7/64"),
        ("spare", ethernet, "172.20.0.1/31"),
    ];
    let addresses = interfaces.into_iter().flat_map(|(name, flags, nets)| {
        nets.split(' ').map(move |net| Address {
            net: net.parse().unwrap(),
            interface: name.to_owned(),
            flags,
            transient: None,
        })
    });
    Host { addresses: addresses.collect(), default_interface: Some("wan".to_owned()) }
}

#[track_caller]
fn assert_renders(source: &str, expected: &str) {
    assert_eq!(render(source, &host()).map_err(|error| error.to_string()).as_deref(), Ok(expected), "{source}");
}

/// Each case is the steps between `GetAllInterfaces` and `join`, and the list that they give.
#[track_caller]
fn assert_lists(cases: &[(&str, &str)]) {
    for (steps, expected) in cases {
        let source = format!(r#"{{{{ or (GetAllInterfaces | {steps} | join "address" " ") "none" }}}}"#);
        assert_renders(&source, if expected.is_empty() { "none" } else { expected });
    }
}

#[test]
fn sources_prefer_the_default_interface_then_ipv4_then_wide_subnets() {
    for (source, expected) in [
        ("GetPrivateIP", "192.168.200.7"),
        ("GetPublicIP", "45.33.2.7"),
        ("GetPrivateIPs", "10.8.0.29 192.168.200.7 10.8.0.4 172.20.0.1 fd00:8::4"),
        ("GetPublicIPs", "45.33.2.7 2600:3c01::7"),
        (r#"GetInterfaceIP "an$""#, "10.8.0.29"),
        (r#"GetInterfaceIPs "wan""#, "192.168.200.7 45.33.2.7 2600:3c01::7 fe80::7"),
        (r#"GetPrivateInterfaces | join "address" " ""#, "192.168.200.7 10.8.0.29 10.8.0.4 fd00:8::4"),
        (r#"GetPublicInterfaces | join "address" " ""#, "45.33.2.7 2600:3c01::7"),
        (r#"GetDefaultInterfaces | join "address" " ""#, "45.33.2.7 192.168.200.7 2600:3c01::7 fe80::7"),
    ] {
        assert_renders(&format!("{{{{ {source} }}}}"), expected);
    }
}

#[test]
fn selectors_keep_or_drop_what_matches() {
    assert_lists(&[
        (r#"include "address" "/24$""#, "10.8.0.4 45.33.2.7"),
        (r#"exclude "NAME" "an$""#, "127.0.0.1 ::1 172.20.0.1"),
        (r#"include "network" "10.8.0.0/20""#, "10.8.0.4"),
        (r#"include "network" "fd00::/8|::1""#, "fd00:8::4 ::1"),
        (r#"exclude "port" "0""#, ""),
        (r#"exclude "rfc" "6890""#, "45.33.2.7 2600:3c01::7"),
        (r#"include "rfcs" "4193|1122""#, "fd00:8::4 127.0.0.1"),
        (r#"include "size" "24""#, "10.8.0.4 45.33.2.7"),
        (r#"exclude "type" "ipv4""#, "::1 fd00:8::4 2600:3c01::7 fe80::7"),
        (r#"exclude "flags" "up""#, "172.20.0.1"),
        (r#"exclude "flags" "up|broadcast""#, "127.0.0.1 ::1 172.20.0.1"),
        (r#"exclude "flag" "global unicast""#, "127.0.0.1 ::1 fe80::7"),
        (r#"include "flags" "link-local unicast|loopback""#, "127.0.0.1 ::1 fe80::7"),
    ]);
}

#[test]
fn go_sockaddrs_oddities_are_kept() {
    assert_lists(&[
        (r#"include "name" "lo" | exclude "network" "127.0.0.0/8|10.0.0.0/8""#, "::1 127.0.0.1 ::1"),
        (r#"include "name" "lo" | include "type" "ip|ipv4""#, "127.0.0.1 127.0.0.1 ::1"),
        (r#"exclude "flags" "down""#, ""),
        (r#"exclude "flags" "forwardable|up""#, ""),
        (r#"include "name" "lo|vlan" | sort "address""#, "127.0.0.1 ::1 10.8.0.4 10.8.0.29 fd00:8::4"),
    ]);
}

#[test]
fn lists_are_sorted_and_cut() {
    assert_lists(&[
        (r#"sort "type, +Address" | limit 3"#, "10.8.0.4 10.8.0.29 45.33.2.7"),
        (r#"sort "-type,-size" | limit 3"#, "::1 fd00:8::4 2600:3c01::7"),
        (r#"sort "default,port" | limit 2"#, "45.33.2.7 192.168.200.7"),
        (r#"sort "type,-private" | limit 2"#, "45.33.2.7 127.0.0.1"),
        (r#"sort "-name" | unique "name""#, "45.33.2.7 10.8.0.29 172.20.0.1 127.0.0.1"),
        (r#"include "network" "::1|::1|127.0.0.0/8|::1" | unique "address""#, "::1 127.0.0.1 ::1"),
        ("offset 8 | limit 99", "fe80::7 172.20.0.1"),
        ("offset -3 | limit 1", "2600:3c01::7"),
        ("offset 10", ""),
    ]);
}

#[test]
fn math_wraps_round_the_subnet_or_the_address_space() {
    for (operation, expected) in [
        (r#""address" "+256""#, "10.8.1.4/24 fd00:8::104/64"),
        (r#""address" "-5""#, "10.7.255.255/24 fd00:7:ffff:ffff:ffff:ffff:ffff:ffff/64"),
        (r#""address" "+4294967295""#, "10.8.0.3/24 fd00:8::1:0:3/64"),
        (r#""network" "+257""#, "10.8.0.1/24 fd00:8::101/64"),
        (r#""network" "-2""#, "10.8.0.254/24 fd00:8::ffff:ffff:ffff:fffe/64"),
        (r#""network" "+0""#, "10.8.0.0/24 fd00:8::/64"),
        (r#""mask" "8""#, "10.0.0.0/8 fd00::/8"),
        (r#""mask" "30""#, "10.8.0.4/24 fd00:8::/30"),
    ] {
        assert_renders(
            &format!(r#"{{{{ . | offset 3 | limit 2 | math {operation} | join "string" " " }}}}"#),
            expected,
        );
    }
}

#[test]
fn attributes_describe_both_families() {
    for (attribute, expected) in [
        ("first_usable", "10.8.0.1,fd00:8::"),
        ("flags", "up|broadcast|multicast|running,up|broadcast|multicast|running"),
        ("hex", "0a080004,fd000008000000000000000000000004"),
        ("host", "10.8.0.4,fd00:8::4"),
        ("last_usable", "10.8.0.254,fd00:8::ffff:ffff:ffff:ffff"),
        ("mask_bits", "24,64"),
        ("name", "vlan,vlan"),
        ("netmask", "255.255.255.0,ffff:ffff:ffff:ffff::"),
        ("network", "10.8.0.0,fd00:8::"),
        ("octets", "10 8 0 4,253 0 0 8 0 0 0 0 0 0 0 0 0 0 0 4"),
        ("port", "0,0"),
        ("size", "256,18446744073709551616"),
        ("type", "IPv4,IPv6"),
    ] {
        assert_renders(&format!(r#"{{{{ . | offset 3 | limit 2 | join "{attribute}" "," }}}}"#), expected);
    }
    assert_renders(r#"{{ attr "binary" . }}"#, "01111111000000000000000000000001");
    assert_renders(r#"{{ attr "uint32" . }} {{ attr "broadcast" . }}"#, "2130706433 127.255.255.255");
    assert_renders(r#"{{ offset 1 . | attr "uint128" }} {{ offset 1 . | attr "string" }}"#, "1 ::1");
    assert_renders(r#"{{ offset -1 . | attr "first_usable" }}"#, "172.20.0.0");
    assert_renders(r#"{{ offset 1 . | math "mask" "0" | attr "size" }}"#, "340282366920938463463374607431768211456");
}

#[test]
fn text_parentheses_and_printf_combine() {
    assert_renders("https://{{ GetPublicIP -}} \r\n :6443{{/* API */}}", "https://45.33.2.7:6443");
    assert_renders("{{ GetInterfaceIP (GetDefaultInterfaces | attr `name`) }}", "192.168.200.7");
    assert_renders(r#"{{ GetPublicIP | printf "%d%% %v é %s" 5 "of" }}"#, "5% of é 45.33.2.7");
}

#[test]
fn the_outer_braces_may_be_left_out_and_an_address_stays_itself() {
    for (source, expected) in [
        (r#"GetInterfaceIP "vlan""#, "10.8.0.29"),
        (" GetPublicIP\r\n", "45.33.2.7"),
        ("{{ GetPublicIP }}\r\n", "45.33.2.7"),
        (
            r#"with $all := GetDefaultInterfaces | limit 1 -}} {{- range $all }}{{ attr "address" . }}{{ end }}{{ end "#,
            "45.33.2.7",
        ),
        (" 10.0.0.1\n", "10.0.0.1"),
        ("::", "::"),
        ("10.0.0.1,fd00::1", "10.0.0.1,fd00::1"),
        ("[fd00::1]:6443", "[fd00::1]:6443"),
    ] {
        assert_renders(source, expected);
    }
}

#[test]
fn blocks_and_variables_work_as_in_go() {
    for (source, expected) in [
        (r#"{{ with include "name" "spare" . }}{{ attr "address" . }}{{ end }}"#, "172.20.0.1"),
        (r#"{{ with GetInterfaceIP "missing" }}{{ . }}{{ else }}127.0.0.1{{ end }}"#, "127.0.0.1"),
        (r#"{{ with GetInterfaceIP "missing" }}{{ . }}{{ else with GetPublicIP }}{{ . }}{{ end }}"#, "45.33.2.7"),
        (r#"{{ GetPublicIP }}{{ with GetInterfaceIP "missing" }},{{ . }}{{ end }}"#, "45.33.2.7"),
        (r#"{{ if eq (GetInterfaceIP "missing") "" }}a{{ else if 1 }}b{{ else }}c{{ end }}"#, "a"),
        ("{{ if GetPublicIP }}0.0.0.0{{ else }}{{ GetPrivateIP }}{{ end }}", "0.0.0.0"),
        ("{{ if 0 }}a{{ else if not 0 }}{{ len . }}{{ else }}c{{ end }}", "10"),
        ("{{ range limit 2 . }}{{ .Name }}={{ .SockAddr }} {{ end }}", "lo=127.0.0.1/8 lo=::1 "),
        ("{{ range $i, $a := limit 2 . }}{{ if $i }},{{ end }}{{ $a.SockAddr.NetIP }}{{ end }}", "127.0.0.1,::1"),
        (
            r#"{{ range $a := . }}{{ if eq $a.Name "x" "spare" }}{{ attr "address" $a }}{{ end }}{{ end }}"#,
            "172.20.0.1",
        ),
        (
            r#"{{ range . }}{{ if ne .Name "wan" }}{{ continue }}{{ end }}{{ .SockAddr }}{{ break }}{{ end }}"#,
            "45.33.2.7/24",
        ),
        ("{{ range limit 2 . }}{{ range $ }}{{ $.Len }}{{ break }}{{ end }};{{ end }}", "10;10;"),
        ("{{ range limit 0 . }}a{{ else }}{{ len . }}{{ end }}", "10"),
        (r#"{{ $last := "" }}{{ range . }}{{ $last = .Name }}{{ end }}{{ $last }}"#, "spare"),
        ("{{ $x := 1 }}{{ if $x := 2 }}{{ $x }}{{ $x := 3 }}{{ $x }}{{ end }}{{ $x }}", "231"),
    ] {
        assert_renders(source, expected);
    }
}

#[test]
fn go_s_own_functions_test_and_combine_values() {
    for (source, expected) in [
        (r#"or (GetInterfaceIP "missing") GetPublicIP (offset 99 .)"#, "45.33.2.7"),
        ("and 1 0 (offset 99 .)", "0"),
        ("2 | and 1", "2"),
        ("print (lt 1 2) (le 2 2) (gt 1 2) (ge `a` `b`) `|` 1 `|`", "true true false false|1|"),
        (". | len | eq 10", "true"),
        ("len GetPublicIP", "9"),
        (r#"index . 2 | attr "string""#, "10.8.0.29/16"),
    ] {
        assert_renders(source, expected);
    }
}

#[test]
fn every_listed_function_can_be_called() {
    for name in [functions::NAMES, builtins::NAMES].concat() {
        let outcome = render(name, &host()).unwrap_or_else(|error| error.to_string());
        assert!(!outcome.contains("not supported"), "{outcome}");
    }
}

#[test]
fn mistakes_are_named_and_pointed_at() {
    // The source, the text above the caret, and part of the message.
    for (source, place, message) in [
        ("a{{ if GetPublicIP }}x", "if", "exactly one end"),
        ("{{ GetPublicIP }}{{end}}x", "GetPublic", "exactly one end"),
        ("{{ GetPublicIP }}{{else}}x", "GetPublic", "exactly one end"),
        (r#"{{ define "a" }}x{{ end }}y"#, "define", "not supported"),
        (r#"{{ template "a" }}"#, "template", "not supported"),
        ("{{ if 1 }}{{ break }}{{ end }}", "break", "need a range"),
        ("{{ range . }}x{{ else }}{{ continue }}{{ end }}", "continue", "need a range"),
        ("{{ with $ip := 1 }}{{ end }}{{ $ip }}", "$ip }}", "$ip is not declared"),
        ("{{ if 0 }}{{ $ip = 1 }}{{ end }}x", "$ip", "$ip is not declared"),
        ("{{ if 0 }}{{ GetIP }}{{ end }}x", "GetIP", r#"function "GetIP""#),
        ("{{ range . }}{{ .MTU }}{{ end }}", ".MTU", "no field .MTU"),
        ("{{ range . }}{{ . }}{{ end }}", ". }}{{ end", "cannot be printed"),
        ("{{ range GetPublicIPs }}x{{ end }}", "GetPublic", "expected a list"),
        (r#"{{ eq 1 "1" }}"#, r#""1""#, "two strings or two integers"),
        ("GetInterfaceIP eth1", "eth1", "put text in double quotes"),
        (r#"GetInterfaceIP \"eth1\""#, "\\", "plain double quotes"),
        ("GetInterfaceIP 'eth1'", "", "plain double quotes"),
        ("GetPublicIP }}", "}}", "no {{ before it"),
        ("10.8.0", "", "template:1:"),
        ("é\né {{ html . }}", "html", r#"template:2:6: function "html""#),
        ("é\né {{ GetPublicIP ) }}", ")", "template:2:18:"),
        ("{{ GetAllInterfaces }}", "GetAll", "cannot be printed"),
        ("{{ GetPublicIP 1 }}", "GetPublic", "takes no arguments"),
        (r#"{{ . | include "name" }}"#, "include", "takes SELECTOR VALUE LIST"),
        (r#"{{ . | include "hue" "x" }}"#, r#""hue""#, "use one of: address, flag"),
        (r#"{{ . | include "name" "(" }}"#, r#""(""#, "not a regular expression"),
        (r#"{{ . | include "network" "10/8" }}"#, r#""10/8""#, "not a network"),
        (r#"{{ . | include "size" "64" }}"#, r#""64""#, "too long a prefix for IPv4"),
        (r#"{{ . | sort "name,age" }}"#, r#""name"#, r#"unknown sort key "age""#),
        (r#"{{ . | math "network" "1" }}"#, r#""1""#, "with a sign"),
        (r#"{{ . | math "address" "+4294967296" }}"#, r#""+42"#, "too large a step"),
        (r#"{{ . | join "uint32" " " }}"#, r#""uint32""#, "::1 has no"),
        (r#"{{ . | limit 0 | attr "adress" }}"#, r#""adress""#, "unknown attribute"),
        (r#"{{ . | limit "1" }}"#, r#""1""#, "expected an integer"),
        ("{{ . | limit -1 }}", "-1", "cannot be negative"),
        ("{{ GetPublicIP | limit 1 }}", "GetPublic", "expected a list"),
        (r#"{{ printf "%s" }}"#, "printf", "more verbs than values"),
        (r#"{{ printf "%x" 1 }}"#, "printf", "supports only"),
        (r#"{{ printf "a" 1 }}"#, "1", "no verb"),
    ] {
        let Err(Error::Template(error)) = render(source, &host()) else { panic!("{source} is not refused") };
        let [first, line, caret] = error.lines().collect::<Vec<_>>()[..] else { panic!("{error}") };
        let pointed: String = line.chars().skip(caret.len() - 1).collect();
        assert!(first.contains(message) && pointed.starts_with(place), "{error}");
    }
}

#[test]
fn what_a_later_address_could_cure_is_missing() {
    let host = Host { default_interface: None, ..host() };
    for source in [
        r#" {{ GetInterfaceIP "lo" }} "#,
        "{{ GetDefaultInterfaces }}",
        "{{ offset 11 . }}",
        "{{ (index . 10).Name }}",
        r#"GetInterfaceIP "missing""#,
        r#"https://{{ GetInterfaceIP "missing" }}:6443"#,
        r#"{{ GetPublicIP }},{{ GetInterfaceIPs "missing" }}"#,
        r#"https://{{ limit 0 . | join "address" "," }}:6443"#,
        r#"{{ GetInterfaceIP "missing" | printf "https://%s:6443" }}"#,
        r#"{{ print (GetInterfaceIP "missing") ":6443" }}"#,
        r#"{{ $ip := GetInterfaceIP "missing" }}https://{{ $ip }}:6443"#,
        r#"{{ $ip := "" }}{{ GetPublicIP }},{{ $ip }}"#,
        "{{ range . }}{{ .Name }}={{ GetInterfaceIP .Name }} {{ end }}",
        r#"{{ GetInterfaceIP (include "name" "missing" . | attr "name") }}"#,
        r#"https://{{ range include "name" "missing" . }}[{{ attr "address" . }}]{{ end }}:6443"#,
        r#"{{ GetPublicIP }} https://{{ with GetInterfaceIP "missing" }}{{ . }}{{ end }}:6443"#,
    ] {
        assert!(matches!(render(source, &host), Err(Error::Missing(_))), "{source}");
    }
}

#[test]
fn length_nesting_and_growth_are_capped() {
    let nested = |depth| format!("{{{{ {}1{} }}}}", "(".repeat(depth), ")".repeat(depth));
    assert_renders(&nested(MAX_NESTING), "1");
    assert_renders(&format!("{:MAX_LENGTH$}", "1"), "1");
    let inflated = |steps: &str| format!(". {} | {steps} | len", r#"| include "type" "ip|ip""#.repeat(12));
    assert_renders(&inflated(r#"sort "-address""#), "40960");
    assert_renders(&inflated(r#"include "address" "(.?){100}/31""#), "4096");
    let pattern = |pattern: &str| format!("GetInterfaceIP `{pattern}`");
    let loops = |body: &str| format!("{}{body}{}", "{{ range $ }}".repeat(12), "{{ end }}".repeat(12));
    for (source, message) in [
        ("x".repeat(MAX_LENGTH + 1), "at most 4096 bytes"),
        (nested(MAX_NESTING + 1), "at most 16 deep"),
        (pattern(&format!("{}(a{{300}}){{300}}", "()".repeat(400))), "at most 32768 bytes"),
        (pattern(&"a".repeat(1025)), "at most 1024 bytes"),
        (format!(r#". | sort "{}name""#, "port,".repeat(500)), "at most 16 keys"),
        (format!(r#". | include "rfc" "{}1918""#, "6890|".repeat(500)), "at most 64 alternatives"),
        (loops(""), "at most 1000000 steps"),
        (loops(&"x".repeat(3000)), "at most 1000000 steps"),
        (loops("{{ GetPublicIP }}"), "at most 1000000 steps"),
        (format!(r#"{{{{ $s := "x" }}}}{}"#, loops("{{ $s = print $s $s }}")), "at most 1000000 steps"),
        (format!("{}1{}", "{{ if 1 }}".repeat(200), "{{ end }}".repeat(200)), "at most 16 deep"),
        (nested(2000), "at most 16 deep"),
        (format!("{{{{ . {} }}}}", r#"| include "type" "ip|ip""#.repeat(40)), "more than 65536 addresses"),
        (format!(r#"{{{{ {}"x"{} }}}}"#, r#"(join "hex" "#.repeat(15), " .)".repeat(15)), "at most 1048576 bytes"),
    ] {
        let error = render(&source, &host()).unwrap_err().to_string();
        assert!(error.contains(message) && error.len() < 500, "{error}");
    }
}

proptest! {
    #[test]
    fn any_input_gives_text_or_a_place(
        source in r#"\{\{( |\{\{|\}\}|[()|."`'\\$%é\n-]|[0-9]{1,20}|:=|/\*|\*/|printf|offset|GetPublicIP|"%s"|if |range |with |else|end|break|\$x|or |\}\}\{\{){0,16}(\}\})?"#
    ) {
        match render(&source, &host()) {
            Ok(text) => prop_assert!(!text.trim().is_empty()),
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
        }
    }
}
