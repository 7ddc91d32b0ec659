# shellcheck shell=bash
# Takes the place of Bazel's runfiles library. Under rulegen, runfiles are always a folder.

rlocation() {
  local path=$1 name own
  if [[ $path == /* ]]; then
    printf '%s\n' "$path"
    return
  fi
  if [[ -f $RUNFILES_DIR/_repo_mapping ]]; then
    IFS=, read -r _ name own <"$RUNFILES_DIR/_repo_mapping"
    if [[ $path == "$name"/* ]]; then path=$own/${path#*/}; fi
  fi
  [[ -e $RUNFILES_DIR/$path ]] && printf '%s\n' "$RUNFILES_DIR/$path"
}

runfiles_export_envvars() {
  export RUNFILES_DIR
}

export -f rlocation runfiles_export_envvars
