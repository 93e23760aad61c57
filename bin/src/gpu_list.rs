//! Lists of GPUs, as users type them.

use std::ffi::OsString;

pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Clone)]
pub struct Gpu {
    /// What selects it in `CUDA_VISIBLE_DEVICES`.
    pub entry: String,
    pub uuid: String,
}

impl Gpu {
    pub fn is_mig(&self) -> bool {
        self.uuid.starts_with("MIG-")
    }
}

/// Commas or spaces separate them. Where one is missing between commas, there is an empty one.
fn ids(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').flat_map(|part| part.split_whitespace().chain(part.trim().is_empty().then_some("")))
}

/// Puts a list together again that the shell has split at its spaces: `--gpu-ids 0, 1`.
pub fn rejoin(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<_> = arguments.collect();
    let text = |word: &OsString| word.to_string_lossy().to_ascii_lowercase();
    // Our options come before the program, whose own must stay as they are.
    let mut options = words
        .iter()
        .map(text)
        .enumerate()
        .skip(2)
        .take_while(|(_, word)| word.starts_with("--") && word != "--");
    let Some((at, option)) = options.find(|(_, word)| word.starts_with("--gpu-ids")) else { return words };
    let list = at + usize::from(!option.contains('='));
    let goes_on = |word: &OsString| {
        let word = text(word);
        word.starts_with(|first: char| first.is_ascii_digit()) || has_prefix(&word)
    };
    while words.get(list + 1).is_some_and(goes_on) && text(&words[list]).ends_with(',') {
        let more = words.remove(list + 1);
        words[list].push(more);
    }
    words
}

/// The instances in a list that has nothing else.
pub fn mig_instances(list: &str) -> Option<Vec<Gpu>> {
    let mut instances: Vec<Gpu> = Vec::new();
    for id in ids(list) {
        let gpu = Some(Gpu { entry: id.into(), uuid: id.into() }).filter(Gpu::is_mig)?;
        instances.extend(instances.iter().all(|known| known.uuid != id).then_some(gpu));
    }
    Some(instances)
}

/// Indices into `gpus`, at least one for each of `ranks`. An error is the rest of a sentence about the list.
pub fn parse(list: &str, gpus: &[Gpu], ranks: usize) -> Result<Vec<usize>, String> {
    let chosen: Vec<_> = ids(list).map(|id| find(id, gpus)).collect::<Result<_, _>>()?;
    if chosen.len() < ranks {
        return Err(format!(
            "is too short: the node has {ranks} ranks, and each needs an entry, which may repeat"
        ));
    }
    Ok(chosen)
}

fn find(id: &str, gpus: &[Gpu]) -> Result<usize, String> {
    let missing = || format!("names {id}, which is not here");
    // Some programs read `01` as two GPUs.
    if let Some(number) = id.parse::<usize>().ok().filter(|number| number.to_string() == id) {
        return if number < gpus.len() { Ok(number) } else { Err(missing()) };
    }
    // As in CUDA, the start of a UUID will do. Without its prefix it must be whole, or it might be a number.
    let lower = id.to_ascii_lowercase();
    let has_prefix = has_prefix(&lower);
    if !has_prefix && lower.split('-').map(str::len).ne([8, 4, 4, 4, 12]) {
        let what = if id.is_empty() { "an empty entry".into() } else { format!("{id:?}") };
        return Err(format!("is malformed: {what} is neither a GPU's number nor its UUID"));
    }
    let is_named = |gpu: &Gpu| {
        let uuid = gpu.uuid.to_ascii_lowercase();
        if has_prefix { uuid.starts_with(&lower) } else { uuid.ends_with(&lower) }
    };
    match (0..gpus.len()).filter(|&index| is_named(&gpus[index])).collect::<Vec<_>>()[..] {
        [] => Err(missing()),
        [only] => Ok(only),
        _ => Err(format!("names {id}, which is the start of several UUIDs")),
    }
}

fn has_prefix(lower: &str) -> bool {
    ["gpu-", "mig-"].iter().any(|prefix| lower.len() > 4 && lower.starts_with(prefix))
}

pub fn describe_valid(gpus: &[Gpu]) -> String {
    let each: Vec<_> =
        gpus.iter().enumerate().map(|(index, gpu)| format!("{index} ({})", gpu.uuid)).collect();
    if each.is_empty() {
        return "There are no valid IDs, since no GPU is visible.".into();
    }
    format!("Valid IDs: {}.", each.join(", "))
}
