package chat

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	tokenEOF tokenKind = iota
	tokenText
	tokenPrint     // {{
	tokenStatement // {%
	tokenEnd       // }} or %}
	tokenName
	tokenString
	tokenNumber
	tokenOperator
)

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart   = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart   = regexp.MustCompile(`^\s*raw\s*(-?)%\}`)
	rawEnd     = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	commentEnd = regexp.MustCompile(`([-+]?)#\}`)
	tagEnds    = map[byte]*regexp.Regexp{
		'{': regexp.MustCompile(`^(-?)\}\}`),
		'%': regexp.MustCompile(`^([-+]?)%\}`),
	}
	// The groups are in the order of the kinds from tokenName on.
	inTag = regexp.MustCompile(`(?s)^(?:([A-Za-z_]\w*)|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|` +
		`(\d+(?:_\d+)*(?:\.\d+)?(?:[eE][-+]?\d+)?)|(\*\*|//|[=!<>]=|[-+*/%~()\[\]{}<>=.:|,]))`)
	escape   = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F }

type lexer struct {
	rest string
	line int
	// lineStart says that rest starts a line.
	lineStart bool
	tokens    []token
}

// lex cuts source into tokens, and controls white space as Jinja2 does with
// trim_blocks and lstrip_blocks.
func lex(source string) []token {
	if len(source) > maxSourceBytes || !utf8.ValidString(source) {
		fail("the template must be UTF-8 text of at most %d bytes", maxSourceBytes)
	}
	l := &lexer{rest: strings.TrimSuffix(newlines.Replace(source), "\n"), line: 1, lineStart: true}
	for {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.emit(tokenText, l.rest)
			l.emit(tokenEOF, "")
			return l.tokens
		}
		opener := l.rest[at[0]:at[1]]
		kind := opener[1]
		l.text(at[0], opener[2:], kind != '{')
		l.take(len(opener))
		if kind == '#' {
			end := l.find(commentEnd, "comment")
			l.close(end[1], l.rest[end[2]:end[3]], true)
		} else if raw := rawStart.FindStringSubmatch(l.rest); raw != nil && kind == '%' {
			l.close(len(raw[0]), raw[1], false)
			end := l.find(rawEnd, "raw block")
			before, after := l.rest[end[2]:end[3]], l.rest[end[4]:end[5]]
			l.text(end[0], before, true)
			l.close(end[1]-end[0], after, true)
		} else {
			l.tag(kind)
		}
	}
}

func (l *lexer) emit(kind tokenKind, text string) {
	if len(l.tokens) > maxTokens {
		fail("the template may have at most %d words and signs", maxTokens)
	}
	if kind != tokenText || text != "" {
		l.tokens = append(l.tokens, token{kind, text, l.line})
	}
}

func (l *lexer) take(n int) string {
	taken := l.rest[:n]
	l.rest, l.line = l.rest[n:], l.line+strings.Count(taken, "\n")
	if n > 0 {
		l.lineStart = taken[n-1] == '\n'
	}
	return taken
}

func (l *lexer) skipSpace() { l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace))) }

func (l *lexer) find(end *regexp.Regexp, what string) []int {
	at := end.FindStringSubmatchIndex(l.rest)
	if at == nil {
		fail("line %d: the %s is never closed", l.line, what)
	}
	return at
}

// text emits the n bytes before a tag that opens with the given sign.
func (l *lexer) text(n int, sign string, block bool) {
	lineStart := l.lineStart
	text := l.take(n)
	indent := strings.LastIndexByte(text, '\n') + 1
	if sign == "-" {
		text = strings.TrimRightFunc(text, isSpace)
	} else if sign == "" && block && (indent > 0 || lineStart) && strings.TrimFunc(text[indent:], isSpace) == "" {
		text = text[:indent]
	}
	l.emit(tokenText, text)
}

// close takes the n bytes that end a tag, and the white space that goes with them.
func (l *lexer) close(n int, sign string, block bool) {
	l.take(n)
	if sign == "-" {
		l.skipSpace()
	} else if sign == "" && block && strings.HasPrefix(l.rest, "\n") {
		l.take(1)
	}
}

func (l *lexer) tag(kind byte) {
	if kind == '{' {
		l.emit(tokenPrint, "{{")
	} else {
		l.emit(tokenStatement, "{%")
	}
	for braces := 0; ; {
		l.skipSpace()
		if end := tagEnds[kind].FindStringSubmatch(l.rest); end != nil && braces == 0 {
			l.emit(tokenEnd, end[0])
			l.close(len(end[0]), end[1], kind == '%')
			return
		}
		match := inTag.FindStringSubmatch(l.rest)
		if match == nil {
			fail("line %d: the tag is never closed, or cannot hold %.10q", l.line, l.rest)
		}
		for i, text := range match[1:] {
			if text != "" {
				l.emit(tokenName+tokenKind(i), text)
			}
		}
		switch l.take(len(match[0])) {
		case "{":
			braces++
		case "}":
			braces--
		}
	}
}

// unquote reads a string literal with Python's escapes.
func unquote(literal string) string {
	return escape.ReplaceAllStringFunc(literal[1:len(literal)-1], func(e string) string {
		switch c := e[1]; {
		case c == '\n':
			return ""
		case c == '\'' || c == '"':
			return e[1:]
		case '0' <= c && c <= '7':
			n, _ := strconv.ParseInt(e[1:], 8, 32) // The pattern admits only octal digits.
			return string(rune(n))
		case c < utf8.RuneSelf && !strings.ContainsRune(`abfnrtv\xuUN`, rune(c)):
			return e
		}
		r, _, _, err := strconv.UnquoteChar(e, 0)
		if err != nil {
			refuse("the escape %q", e)
		}
		return string(r)
	})
}
