# shellcheck shell=bash
# Bash completion for jmctl and jmd. Commands and flags come from the program's own --help.

# With no match, readline falls back on file names.
_jm_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

_jm_flags() {
    "$@" --help 2>/dev/null | sed '/^Examples/,$d' | grep -oE -- '--[a-z][a-z-]*' | sort -u
}

_jmctl() {
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]}
    if ((COMP_CWORD == 1)); then
        _jm_offer "$("$program" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p') --help --version"
    elif [[ $command == run ]]; then
        local first=2
        [[ ${COMP_WORDS[2]} != -- ]] || first=3
        ((COMP_CWORD >= first)) && declare -F _command_offset >/dev/null && _command_offset $first
    elif [[ $command == submit ]] && ((COMP_CWORD == 2)); then
        _jm_offer "gemm apply --help"
    elif [[ $3 == --precision ]]; then
        _jm_offer "tf32 split"
    elif [[ $3 == --separator ]]; then
        _jm_offer "comma semicolon tab blanks"
    elif [[ $3 == --decimal ]]; then
        _jm_offer "point comma"
    elif [[ $3 == --empty ]]; then
        _jm_offer "nan 0 skip"
    elif [[ $2 == -* ]]; then
        _jm_offer "$(_jm_flags "$program" "$command")"
    fi
}

_jmd() {
    local word
    for ((word = 1; word < COMP_CWORD; word++)); do
        if [[ ${COMP_WORDS[word]} == -- ]]; then
            declare -F _command_offset >/dev/null && _command_offset $((word + 1))
            return
        fi
    done
    if [[ $3 == --devices ]]; then
        _jm_offer "cpu cuda ze"
    elif [[ $2 == -* ]]; then
        _jm_offer "$(_jm_flags "${COMP_WORDS[0]}")"
    fi
}

complete -o default -F _jmctl jmctl
complete -o default -F _jmd jmd
