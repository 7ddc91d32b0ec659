#compdef rulegen
# In ~/.zshrc, after compinit: source <(rulegen completions zsh)
_rulegen() {
  local -a offers
  offers=(${(f)"$(${words[1]} complete -- "${(@Q)words[1,CURRENT]}" 2>/dev/null)"})
  compadd -S '' -- ${(M)offers:#*[:/=]}
  compadd -- ${offers:#*[:/=]}
}
compdef _rulegen rulegen
