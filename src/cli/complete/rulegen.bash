# shellcheck shell=bash
# In ~/.bashrc: source <(rulegen completions bash)
_rulegen() {
  local line=${COMP_LINE:0:COMP_POINT} words offer
  # Bash's own words end at each ":" and "=". Without -r, an escaped space stays in its word.
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line == *[^\\]' ' ]] && words+=('')
  local typed=${words[-1]}
  local kept=${typed%"${typed##*[:=]}"}
  COMPREPLY=()
  while IFS= read -r offer; do
    printf -v offer %q "${offer#"$kept"}"
    COMPREPLY+=("${offer#\'\'}")
  done < <("$1" complete -- "${words[@]}" 2>/dev/null)
  if [[ ${COMPREPLY[0]-} == *[:/=] ]]; then
    compopt -o nospace 2>/dev/null
  fi
}
complete -F _rulegen rulegen
