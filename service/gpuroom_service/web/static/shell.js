// Commands that the reader copies into a terminal.

/** Quote one word for sh, bash, zsh, fish and csh. Inside quotes, fish still interprets a backslash, and csh a `!`. */
export const shellWord = (text) => (/^[\w@+:,./-]+$/.test(text) ? text : `'${text.replace(/['\\!]/g, "'\\$&'")}'`);
