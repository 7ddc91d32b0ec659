//! `rulegen man`

use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, Result, print};
use crate::event::Code;

pub fn man() -> Result {
    print(|out| write_page(out)).map(|()| Code::Success)
}

/// One page, with a section for each command.
fn write_page(out: &mut dyn Write) -> io::Result<()> {
    let mut whole = Cli::command().disable_help_subcommand(true);
    let commands: Vec<_> =
        whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned().collect();
    whole.build();
    let page = Man::new(whole).manual("General Commands Manual");
    for section in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
    ] {
        section(&page, out)?;
    }
    for command in commands {
        let name = format!("rulegen {}", command.get_name());
        writeln!(out, ".SH \"{}\"", name.to_uppercase())?;
        let (part, mut text) = (Man::new(command.bin_name(name).disable_help_flag(true)), Vec::new());
        for section in
            [Man::render_description_section, Man::render_synopsis_section, Man::render_options_section]
        {
            section(&part, &mut text)?;
        }
        let text =
            String::from_utf8_lossy(&text).replace(".SH DESCRIPTION\n", "").replace(".SH SYNOPSIS", ".PP");
        // The lines that define a quotation mark come again with each section.
        let mut lines = text.lines().filter(|line| !line.contains(".ds Aq"));
        lines.try_for_each(|line| writeln!(out, "{}", line.replace(".SH ", ".SS ")))?;
    }
    out.write_all(include_bytes!("man-ending.roff"))
}
