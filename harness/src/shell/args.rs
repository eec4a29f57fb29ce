//! Splits another program's arguments into options and operands.

/// An argument; `None` where its text can't be told.
pub type Word = Option<String>;

#[derive(Default)]
pub struct Args {
    /// Each as `-x` or `--long`, with its value.
    options: Vec<(String, Word)>,
    pub operands: Vec<Word>,
    /// How many operands came before `--`, if that was there.
    pub separator: Option<usize>,
}

impl Args {
    /// `valued` lists, between spaces, the options that take a value.
    pub fn parse(words: &[Word], valued: &str) -> Self {
        Self::split(words, valued, false)
    }

    /// For a program whose operands are another command, so that its own options come first.
    pub fn parse_leading(words: &[Word], valued: &str) -> Self {
        Self::split(words, valued, true)
    }

    fn split(words: &[Word], valued: &str, are_leading: bool) -> Self {
        let takes_value = |name: &str| valued.split(' ').any(|option| option == name);
        let (mut args, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            let is_over = args.separator.is_some() || (are_leading && !args.operands.is_empty());
            match word.as_deref().filter(|word| !is_over && word.len() > 1 && word.starts_with('-'))
            {
                None => args.operands.push(word.clone()),
                Some("--") => args.separator = Some(args.operands.len()),
                Some(long) if long.starts_with("--") => {
                    args.options.push(match long.split_once('=') {
                        Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                        None => (
                            long.to_owned(),
                            takes_value(long).then(|| words.next().cloned()).flatten().flatten(),
                        ),
                    })
                }
                Some(cluster) => {
                    for (at, letter) in cluster.char_indices().skip(1) {
                        let (name, rest) =
                            (format!("-{letter}"), &cluster[at + letter.len_utf8()..]);
                        if takes_value(&name) {
                            args.options.push((
                                name,
                                if rest.is_empty() {
                                    words.next().cloned().flatten()
                                } else {
                                    Some(rest.to_owned())
                                },
                            ));
                            break;
                        }
                        args.options.push((name, None));
                    }
                }
            }
        }
        args
    }

    /// The values of each of the options in `names`, which stand between spaces.
    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Word> {
        self.options
            .iter()
            .filter(|(option, _)| names.split(' ').any(|name| name == option))
            .map(|(_, value)| value)
    }

    pub fn has(&self, names: &str) -> bool {
        self.values(names).next().is_some()
    }

    pub fn value<'a>(&'a self, names: &'a str) -> Option<&'a str> {
        self.values(names).last()?.as_deref()
    }

    pub fn operand(&self, index: usize) -> Option<&str> {
        self.operands.get(index)?.as_deref()
    }
}
