//! What the programs that agents commonly run do to files.

use std::path::{Path, PathBuf};

use mflow_protocol::{Condition, Dialect, Intent, Lines, Way};
use mflow_text::patch;

use super::args::{Args, Word};
use super::walk::Walk;
use super::writes::link_itself;

const OUTPUT: Way<PathBuf> = Way::Outputs { appends: false, streams: false };
/// They change no file that the guard cares about.
const HARMLESS: &str = ": [ basename cmp column comm cut date df diff dirname du egrep exit export false fd fgrep \
    file grep id jq kill local declare ls mkdir printenv ps pwd readlink realpath return rg rmdir seq set sleep \
    stat test tr tree true type uname unset wait wc which whoami";
/// They may show all of a file.
const VIEWERS: &str = "bat cat less more nl tail";
/// They show a file that isn't text as well as anything can.
const INSPECTORS: &str = "b3sum hexdump md5sum od sha1sum sha256sum shasum strings xxd";
/// The mflow commands whose caller matters.
const ACTING: &str = "apply-patch assign claim commit diff lock restore undo unlock";

pub fn is_one_of(list: &str, name: &str) -> bool {
    list.split(' ').any(|other| other == name)
}

impl Walk {
    /// Returns what the program prints, if that is known.
    pub fn program(&mut self, words: &[Word], input: Option<String>) -> Option<String> {
        let Some((first, words)) = words.split_first() else { return Some(String::new()) };
        let name = first.as_deref().map_or("", |path| path.rsplit('/').next().unwrap_or(path));
        self.effects.has_side_effects |= is_one_of("kill mflow mkdir rmdir", name);
        match name {
            "echo" => return echo(words),
            "printf" => return printf(words),
            "cat" if words.is_empty() => return input,
            "cd" | "pushd" | "popd" => self.change_folder(name, &Args::parse(words, "")),
            "read" => words.iter().flatten().for_each(|name| self.set(name, None)),
            "env" | "sudo" | "command" | "builtin" | "exec" | "nohup" | "time" | "nice"
            | "timeout" | "stdbuf" | "setsid" => return self.wrapped(name, words, input),
            "bash" | "sh" | "zsh" | "dash" | "ksh" | "eval" => self.shell(name, words, input),
            "git" => self.git(words, input),
            "xargs" => {
                let command = Args::parse_leading(words, "-n -P -I -L -d -s").operands;
                self.program(&[command, vec![None]].concat(), None);
            }
            "mflow" => self.mflow(words),
            "head" => self.head(words),
            "sed" | "gsed" => self.sed(words),
            "perl" => self.perl(words),
            "tee" => {
                let args = Args::parse(words, "");
                for file in args.operands.iter().map(Option::as_deref).filter(|it| *it != Some("-"))
                {
                    match (args.has("-a --append"), input.clone()) {
                        (true, Some(more)) => {
                            self.touch_as(file, Intent::Amend, Way::Appends(more))
                        }
                        (true, None) => self.touch(file, Intent::Amend),
                        (false, content) => self.touch(file, Intent::Replace(content)),
                    }
                }
                return input;
            }
            "rm" | "unlink" => self.remove(&Args::parse(words, "")),
            "mv" | "cp" | "install" => {
                self.copy(name == "mv", &Args::parse(words, "-t --target-directory -S -m -o -g"))
            }
            "truncate" => self.touch_all(
                &Args::parse(words, "-s --size -r --reference").operands,
                &Intent::Replace(None),
            ),
            "sort" => Args::parse(words, "-o --output -k -t")
                .values("-o --output")
                .for_each(|file| self.touch_as(file.as_deref(), Intent::Amend, OUTPUT)),
            "dd" => words
                .iter()
                .flatten()
                .filter_map(|word| word.strip_prefix("of="))
                .for_each(|file| self.touch(Some(file), Intent::Replace(None))),
            "apply_patch" | "applypatch" => {
                self.patch(input.or_else(|| words.first().cloned().flatten()).as_deref())
            }
            "patch" if !Args::parse(words, "").has("--dry-run -R --reverse -d") => {
                let args = Args::parse(words, "-p -i --input");
                let redirected = || self.scope.input_file.clone();
                let file =
                    args.value("-i --input").and_then(|name| self.path(name)).or_else(redirected);
                self.patch_from(input, file);
            }
            "find" => self.find(words),
            "chmod" | "touch" | "ln" => self.change_entry(name, words),
            "exit" => self.condition_of_rest = Condition::Unknown,
            "set" if words.iter().flatten().any(|it| it.starts_with('-') && it.contains('e')) => {
                self.condition_of_rest = self.condition_of_rest.max(Condition::Success)
            }
            "sleep" | "wait" => self.pace.take_time(),
            _ if is_one_of(VIEWERS, name) || is_one_of(INSPECTORS, name) => {
                let valued = if name == "tail" {
                    "-n -c"
                } else if name == "nl" {
                    "-b -w -s -v"
                } else {
                    ""
                };
                self.touch_all(&Args::parse(words, valued).operands, &Intent::Read(Lines::ALL));
                self.last_viewed = self.effects.files.len().checked_sub(1);
            }
            _ if is_one_of(HARMLESS, name) => {}
            _ => self.tool(name, words),
        }
        None
    }

    fn touch_all(&mut self, names: &[Word], intent: &Intent) {
        names
            .iter()
            .filter(|name| name.as_deref() != Some("-"))
            .for_each(|name| self.touch(name.as_deref(), intent.clone()));
    }

    /// Reads some lines of `files`, or with none, of the file that is piped in.
    fn view(&mut self, files: &[Word], lines: Lines) {
        let piped = self
            .last_viewed
            .take()
            .filter(|_| files.is_empty())
            .and_then(|index| self.effects.files.get_mut(index));
        match piped {
            Some((_, Intent::Read(read))) => *read = lines,
            _ => self.touch_all(files, &Intent::Read(lines)),
        }
    }

    fn change_folder(&mut self, name: &str, args: &Args) {
        let home = self.scope.variables.get("HOME").map(String::as_str);
        let target = if args.operands.is_empty() {
            home
        } else {
            args.operand(0).filter(|folder| *folder != "-")
        };
        let target = if name == "popd" {
            self.scope.pushed.pop().flatten()
        } else {
            target.and_then(|folder| self.path(folder))
        };
        let left = std::mem::replace(&mut self.scope.cwd, target);
        self.scope.pushed.extend((name == "pushd").then_some(left));
    }

    fn wrapped(&mut self, name: &str, words: &[Word], input: Option<String>) -> Option<String> {
        let valued = if name == "sudo" {
            "-u -g -D"
        } else {
            "-u --unset -C --chdir -n -s --signal -k --kill-after -o -e"
        };
        let args = Args::parse_leading(words, valued);
        let is_assignment = |word: &&Word| word.as_ref().is_some_and(|word| word.contains('='));
        args.operands
            .iter()
            .take_while(is_assignment)
            .flatten()
            .for_each(|it| self.note_variable(it));
        let command: Vec<_> = args
            .operands
            .iter()
            .skip(usize::from(name == "timeout"))
            .skip_while(is_assignment)
            .cloned()
            .collect();
        self.effects.leaves_job |= name == "setsid";
        match name {
            "command" if args.has("-v -V") => None,
            "command" | "builtin" => self.program(&command, input),
            _ => self.subshell(|walk| {
                args.values("-C --chdir -D").for_each(|folder| {
                    walk.scope.cwd = folder.as_ref().and_then(|folder| walk.path(folder))
                });
                walk.program(&command, input)
            }),
        }
    }

    fn shell(&mut self, name: &str, words: &[Word], input: Option<String>) {
        let args = Args::parse_leading(words, "-o -O");
        let script = match name {
            "eval" => {
                words.iter().cloned().collect::<Option<Vec<_>>>().map(|words| words.join(" "))
            }
            _ if args.has("-c") => args.operand(0).map(str::to_owned),
            _ => input.filter(|_| args.operands.is_empty()),
        };
        match script {
            Some(script) if name == "eval" => self.script(&script),
            Some(script) => self.subshell(|walk| walk.script(&script)),
            None => self.script_file(args.operand(0)),
        }
    }

    /// The file may not be what runs, so only the exact bytes that it writes count as understood.
    fn script_file(&mut self, name: Option<&str>) {
        let (known, script) =
            (self.effects.writes.len(), name.and_then(|name| self.read_file(&self.path(name)?)));
        script.iter().for_each(|script| self.unguarded(|walk| walk.script(script)));
        for writing in &mut self.effects.writes[known..] {
            if !matches!(writing.way, Way::Sets(_) | Way::Appends(_)) {
                writing.way = Way::Unknown;
            }
        }
        self.script_named(name.and_then(|name| name.rsplit('/').next()).unwrap_or_default());
    }

    fn find(&mut self, words: &[Word]) {
        let acts = |word: &Word| {
            word.as_ref().is_none_or(|word| is_one_of("-delete -exec -execdir -ok -fprint", word))
        };
        for (at, word) in words.iter().enumerate().filter(|(_, word)| acts(word)) {
            self.runs_known();
            let command = words[at + 1..]
                .iter()
                .take_while(|word| !matches!(word.as_deref(), Some(";" | "+")));
            let command: Vec<_> =
                command.map(|word| word.clone().filter(|it| !it.contains("{}"))).collect();
            match word.as_deref() {
                Some("-exec") => self.unguarded(|walk| drop(walk.program(&command, None))),
                _ => self.lose_track(),
            }
        }
    }

    fn change_entry(&mut self, name: &str, words: &[Word]) {
        let args = Args::parse(words, "-d -r -t");
        let (way, files) = match (name, &args.operands[..]) {
            ("touch", files) => (Way::Touches, files),
            // A mode such as `-x` has been taken for an option.
            ("chmod", files) => {
                (Way::ChangesMode, files.get(usize::from(!args.has("-x"))..).unwrap_or_default())
            }
            (_, [Some(target), Some(_)]) if args.has("-s --symbolic") => {
                let link = self.path(args.operand(1).unwrap_or_default());
                let inside = link.filter(|it| it.is_dir()).zip(Path::new(target).file_name());
                inside.into_iter().for_each(|(folder, name)| {
                    self.write(folder.join(name).to_str(), Way::Links(target.clone()))
                });
                (Way::Links(target.clone()), &args.operands[1..])
            }
            _ => return self.runs_something(),
        };
        files.iter().for_each(|file| self.write(file.as_deref(), way.clone()));
    }

    /// Its result can be foretold, so it needs no names of files to be recognised.
    fn edit_in_place(
        &mut self,
        files: &[Word],
        script: Option<String>,
        dialect: Dialect,
        backup: Option<&str>,
    ) {
        let way = script.map_or(Way::Unknown, |script| Way::Edits { script, dialect });
        for file in files {
            let Some(file) = file else {
                self.write(Some("."), way.clone());
                continue;
            };
            if let Some((suffix, path)) = backup.zip(self.path(file)) {
                self.write(Some(&format!("{file}{suffix}")), Way::Copies(link_itself(&path)));
            }
            self.touch_as(Some(file), Intent::Amend, way.clone());
        }
    }

    fn mflow(&mut self, words: &[Word]) {
        let args = Args::parse(words, "-C --as --format");
        if args.operand(0).is_some_and(|verb| is_one_of(ACTING, verb)) {
            self.effects.announces.push(words.iter().flatten().cloned().collect());
        }
        self.effects.checks_out |= args.operand(0) == Some("pull");
        // Its command waits for a lock of its own, so only what that does with git is examined.
        if let (Some("lock"), Some(start)) = (args.operand(0), args.separator) {
            let files = self.effects.files.len();
            self.subshell(|walk| walk.program(&args.operands[start..], None));
            self.effects.files.truncate(files);
        }
    }

    fn head(&mut self, words: &[Word]) {
        let args = Args::parse(words, "-n --lines -c --bytes");
        let short = words.iter().flatten().find_map(|word| word.strip_prefix('-')?.parse().ok());
        let count = if args.has("-n --lines -c --bytes") {
            args.value("-n --lines").and_then(|count| count.parse().ok())
        } else {
            short.or(Some(10))
        };
        self.view(&args.operands, Lines::window(None, count));
    }

    fn sed(&mut self, words: &[Word]) {
        // `-i` may carry a suffix, and on macOS is followed by an empty one.
        let is_in_place = |word: &str| word.starts_with("-i") || word.starts_with("--in-place");
        let plain = words.iter().filter(|word| {
            word.as_deref().is_none_or(|word| !word.is_empty() && !is_in_place(word))
        });
        let args = Args::parse(&plain.cloned().collect::<Vec<_>>(), "-e --expression -f --file");
        let has_script = args.has("-e --expression -f --file");
        let files = args.operands.get(usize::from(!has_script)..).unwrap_or_default();
        if args.has("-i") || words.iter().flatten().any(|word| is_in_place(word)) {
            let parts = if has_script {
                args.values("-e --expression").cloned().collect()
            } else {
                args.operand(0).map(|script| vec![script.to_owned()])
            };
            let script = parts
                .map(|parts: Vec<String>| parts.join("\n"))
                .filter(|_| !args.has("-n -f --file -z"));
            let dialect = if args.has("-E -r --regexp-extended") {
                Dialect::Extended
            } else {
                Dialect::Basic
            };
            let backup = words
                .iter()
                .flatten()
                .find_map(|word| word.strip_prefix("-i").filter(|it| !it.is_empty()));
            self.effects.may_write = true;
            return self.edit_in_place(files, script, dialect, backup);
        }
        let script = if has_script { args.value("-e --expression") } else { args.operand(0) };
        let range = |script: &str| {
            let range = script.strip_suffix('p')?;
            let (first, last) = range.split_once(',').unwrap_or((range, range));
            Some(Lines {
                first: first.parse().ok()?,
                last: if last == "$" { Lines::ALL.last } else { last.parse().ok()? },
            })
        };
        self.view(files, script.and_then(range).unwrap_or(Lines::ALL));
    }

    fn perl(&mut self, words: &[Word]) {
        let args = Args::parse(words, "-e -E -M -I");
        if args.has("-i") && args.has("-e -E") {
            let script = args.value("-e -E").filter(|_| args.has("-p")).map(str::to_owned);
            self.edit_in_place(&args.operands, script, Dialect::Perl, None);
        }
        self.runs_something();
    }

    pub fn remove(&mut self, args: &Args) {
        self.touch_all(&args.operands, &Intent::Delete);
    }

    pub fn copy(&mut self, moves: bool, args: &Args) {
        self.effects.may_write = true;
        let (destination, sources) =
            match (args.values("-t --target-directory").next(), args.operands.split_last()) {
                (Some(folder), _) => (folder, &args.operands[..]),
                (None, Some(split)) if !args.has("-d -n --no-clobber") => split,
                _ => return self.lose_track(),
            };
        let is_folder = |walk: &Self, name: &str| {
            name.ends_with('/') || walk.path(name).is_some_and(|path| path.is_dir())
        };
        for source in sources {
            let inside = |folder: &str| {
                Some(format!("{folder}/{}", Path::new(source.as_ref()?).file_name()?.to_str()?))
            };
            let target = match destination {
                Some(folder) if is_folder(self, folder) && !args.has("-T") => inside(folder),
                file => file.clone(),
            };
            // A file that this command has written may be gone again before anyone sees it.
            let from =
                source.as_ref().and_then(|source| self.path(source)).map(|path| link_itself(&path));
            let is_fresh = |from: &PathBuf| self.effects.writes.iter().any(|it| it.place == *from);
            let way = from.filter(|from| !is_fresh(from)).map_or(OUTPUT, Way::Copies);
            if moves {
                self.touch(source.as_deref(), Intent::MoveAway);
            }
            // The folder may be made earlier in this command.
            if let Some(folder) =
                destination.as_deref().filter(|it| self.path(it).is_some_and(|it| !it.exists()))
                && way != OUTPUT
            {
                self.write(inside(folder).as_deref(), way.clone());
            }
            // What a whole folder overwrites is left to the watcher.
            if source.as_ref().is_some_and(|source| is_folder(self, source)) {
                self.write(target.as_deref(), way);
                self.write(destination.as_deref(), Way::Unknown);
            } else {
                self.touch_as(target.as_deref(), Intent::Replace(None), way);
            }
        }
    }

    pub fn patch(&mut self, text: Option<&str>) {
        let Some(files) = text.and_then(|text| patch::parse(text).ok()) else {
            return self.runs_something();
        };
        self.runs_known();
        for file in files {
            file.intents().into_iter().for_each(|(name, intent)| self.touch(Some(name), intent));
        }
    }

    /// The patch is the command's input, or else in `file`.
    pub fn patch_from(&mut self, input: Option<String>, file: Option<PathBuf>) {
        match (input, file.and_then(|file| self.read_file(&file))) {
            (None, Some(text)) => {
                self.unguarded(|walk| walk.patch(Some(&text)));
                self.lose_track();
            }
            (input, _) => self.patch(input.as_deref()),
        }
    }
}

fn echo(words: &[Word]) -> Option<String> {
    let words = words.iter().map(Option::as_deref).collect::<Option<Vec<_>>>()?;
    // Shells differ over options and backslashes.
    let is_plain = !words.first().is_some_and(|word| word.starts_with('-'))
        && !words.iter().any(|word| word.contains('\\'));
    is_plain.then(|| words.join(" ") + "\n")
}

fn printf(words: &[Word]) -> Option<String> {
    match &words.iter().map(Option::as_deref).collect::<Option<Vec<_>>>()?[..] {
        ["%s\\n", lines @ ..] if !lines.is_empty() => Some(lines.join("\n") + "\n"),
        ["%s", text] => Some((*text).to_owned()),
        [format] => Some(format.replace("\\n", "\n")).filter(|text| !text.contains(['%', '\\'])),
        _ => None,
    }
}
