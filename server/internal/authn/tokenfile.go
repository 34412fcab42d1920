package authn

import (
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/warren-gateway/warren/config/textfile"
)

const tokenLineFormat = `token,user,uid or token,user,uid,"group1,group2"`

// readTokenFile reads a file in the format of Kubernetes' static token file. It
// skips empty rows, lines that start with # and a header whose first column is
// "token". A line that could be misread is an error.
func readTokenFile(path string) (Tokens, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read --token-auth-file: %w", err)
	}
	tokens, lineOf := Tokens{}, map[[sha256.Size]byte]int{}
	for i, line := range strings.Split(string(text), "\n") {
		token, owner, err := parseTokenLine(strings.TrimSpace(line))
		if err != nil {
			return nil, fmt.Errorf("--token-auth-file %q, line %d: %w", path, i+1, err)
		}
		if owner == nil {
			continue
		}
		key := hash(token)
		if first, repeated := lineOf[key]; repeated {
			return nil, fmt.Errorf("--token-auth-file %q, line %d: the token is the same as on line %d", path, i+1, first)
		}
		tokens[key], lineOf[key] = owner, i+1
	}
	return tokens, nil
}

// parseTokenLine returns no owner for a line that names none. Its errors quote
// nothing, since on a broken line any column may be the token.
func parseTokenLine(line string) (token string, owner *user.DefaultInfo, err error) {
	if line == "" || strings.HasPrefix(line, "#") {
		return "", nil, nil
	}
	if strings.ContainsFunc(line, isGarbled) {
		return "", nil, errors.New("the line is not plain text: save the file as UTF-8, with LF or CRLF line ends")
	}
	reader := csv.NewReader(strings.NewReader(line))
	reader.TrimLeadingSpace = true
	columns, err := reader.Read()
	if err != nil {
		return "", nil, errors.New("a quotation mark is misplaced or missing: write " + tokenLineFormat)
	}
	for i := range columns {
		columns[i] = strings.TrimSpace(columns[i])
	}

	switch {
	case !slices.ContainsFunc(columns, isFilled), strings.EqualFold(columns[0], "token"):
		return "", nil, nil
	case len(columns) < 3:
		return "", nil, errors.New("there are fewer than three comma-separated columns: write " + tokenLineFormat)
	case len(columns) > 4 && slices.ContainsFunc(columns[4:], isFilled):
		return "", nil, errors.New(`there are more than four columns: quote the groups, as in "group1,group2"`)
	case !isToken(columns[0]):
		return "", nil, errors.New("the token must be one or more ASCII characters, without spaces")
	case columns[1] == "":
		return "", nil, errors.New("the user name is empty")
	}

	owner = &user.DefaultInfo{Name: columns[1], UID: columns[2]}
	if len(columns) > 3 {
		for group := range strings.SplitSeq(columns[3], ",") {
			if group = strings.TrimSpace(group); group != "" {
				owner.Groups = append(owner.Groups, group)
			}
		}
	}
	return columns[0], owner, nil
}

func isFilled(column string) bool { return column != "" }

func isGarbled(r rune) bool {
	return r == unicode.ReplacementChar || unicode.IsControl(r) && r != '\t'
}
