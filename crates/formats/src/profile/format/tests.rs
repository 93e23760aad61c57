use serde_json::Value;

use super::*;

/// Written by the first release, on the simulated driver. It must never change.
const STORED: &str = include_str!("version-1.json");

fn verdict(text: &str) -> String {
    Profile::parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn a_stored_file_of_version_1_loads_whole() {
    let profile = Profile::parse(STORED.as_bytes()).unwrap();
    let unknown = [&profile.unknown, &profile.direct_other_gpu.unknown, &profile.cpu_packing.unknown];
    assert!(unknown.iter().all(|keys| keys.iter().next().is_none()) && profile.kernel_launch > 0.0);
    assert_eq!((profile.pack_one_shot[0].len(), profile.cpu_off_node.engine.0[0].len()), (9, 13));
    assert_eq!(serde_json::to_value(&profile).unwrap(), serde_json::from_str::<Value>(STORED).unwrap());
}

#[test]
fn a_file_edited_by_hand_loads_as_the_original_does() {
    let (original, value) =
        (Profile::parse(STORED.as_bytes()).unwrap(), serde_json::from_str::<Value>(STORED).unwrap());
    let notepad = format!("\u{feff}{value:#}\n").replace('\n', "\r\n");
    let variants = [
        value.to_string().into_bytes(),
        format!("\n\n{value:#} \n")
            .replace("  ", "\t")
            .replace("\":", "\" :")
            .replace('\n', "\r")
            .into_bytes(),
        notepad.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        notepad.into_bytes(),
        STORED.replace(r#""formatVersion": 1,"#, r#""formatVersion": 1.0,"#).into_bytes(),
    ];
    variants.iter().for_each(|bytes| assert_eq!(Profile::parse(bytes).unwrap(), original));
    let noted = Profile::parse(STORED.replacen('{', r#"{"note": null,"#, 1).as_bytes()).unwrap();
    assert_eq!(Profile { unknown: Unknown::default(), ..noted }, original);
}

#[test]
fn unknown_keys_are_written_back_as_they_were() {
    let text = r#"{"x": [ {"": 1.50} ], "d2h": [{"y":null, "time": 1e-5}], "machine": {"z": "\u0041"}}"#;
    let written = serde_json::to_string(&Profile::parse(text.as_bytes()).unwrap()).unwrap();
    for kept in [r#""x":[ {"": 1.50} ]}"#, r#""y":null}]"#, r#""z":"\u0041"}"#] {
        assert!(written.contains(kept), "{written}");
    }
}

#[test]
fn a_bad_file_gets_one_line_with_the_cause() {
    let too_long = format!(r#"{{"d2h": [{}]}}"#, [r#"{"time": 1}"#; 70].join(","));
    for (text, cause) in [
        ("", "is damaged: EOF"),
        ("[]", "expected an object of measurements"),
        ("{\"d2h\": [],\n}", "trailing comma at line 2"),
        (r#"{"d2h": [], "d2h": []}"#, "duplicate field `d2h`"),
        (r#"{"d2h": [1e-5]}"#, r#"expected an entry such as {"time""#),
        (r#"{"d2h": [{"time": "1e-5\n"}]}"#, "invalid type: string"),
        (r#"{"d2h": [{"iid": true}]}"#, "missing field `time`"),
        (r#"{"d2h": [{"time": 1e999}]}"#, "out of range"),
        (&too_long, "d2h has 70 sizes"),
        (r#"{"packHost": [[]]}"#, "packHost[0] is empty"),
        (r#"{"d2h": [{"time": 1e-5}, {"time": 0}]}"#, "impossible time: d2h[1] is 0.0 seconds"),
        (r#"{"cudaKernelLaunch": 3.2}"#, "impossible time: cudaKernelLaunch is 3.2 seconds"),
        (r#"{"directSameGpu": {"inPlace": [[{"time": 1e-20}]]}}"#, "directSameGpu.inPlace[0][0] is 1e-20"),
        (r#"{"formatVersion": 2}"#, "format version 2"),
        (r#"{"d2h": "of another form", "formatVersion": 3}"#, "format version 3"),
    ] {
        assert!(verdict(text).contains(cause) && !verdict(text).contains('\n'), "{}", verdict(text));
    }
}

#[test]
fn a_profile_holds_on_any_node_of_its_kind() {
    let profile = Profile::parse(STORED.as_bytes()).unwrap();
    let (there, other) = (profile.machine.clone().unwrap(), || Some("other".to_owned()));
    let twin = Machine { host: other(), mpi: other(), ..there.clone() };
    assert!(profile.check_machine(&twin).is_ok() && profile.other_mpi(&twin).is_some());
    assert_eq!(profile.other_mpi(&there), None);
    assert!(profile.check_machine(&Machine { cpu: other(), ..there.clone() }).is_err());
    let machine = Machine { cpu: Some(String::new()), gpu: Some(" Simulated".into()), ..there.clone() };
    assert!(Profile { machine: Some(machine), ..Profile::default() }.check_machine(&there).is_ok());
    let real = Machine { gpu: Some("NVIDIA H100".into()), ..there };
    assert!(profile.check_machine(&real).unwrap_err().to_string().contains("its GPU was \"simulated\""));
    assert!(Profile::default().check_machine(&real).is_ok());
}
