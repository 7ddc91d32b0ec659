# In config.fish: rulegen completions fish | source
function __rulegen_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor | string unescape)
    $words[1] complete -- $words "$typed" 2>/dev/null
end
complete --command rulegen --no-files --arguments '(__rulegen_complete)'
