package mount

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// verdictOf spells a success as + and a failure as the letter of its cause.
func verdictOf(letter rune) verdict {
	if letter == '+' {
		return verdict{}
	}
	return verdict{"TargetUnreachable", string(letter)}
}

func TestTheStatusSettlesWhateverTheServerDoes(t *testing.T) {
	t.Parallel()
	calm := strings.Repeat("+", 2*calmProbes)
	for name, tc := range map[string]struct{ found, shown string }{
		"an outage":              {"++aaa+++", "++aaaa++"},
		"a new cause":            {"aabbb", "aaabb"},
		"varying causes":         {strings.Repeat("abc", 100), strings.Repeat("a", 300)},
		"flapping":               {strings.Repeat("+a", 100), "+" + strings.Repeat("a", 199)},
		"flapping slowly":        {strings.Repeat("++aa", 100), "++aaa" + strings.Repeat("+", 395)},
		"varying failures add":   {"+a++abcd", "+aa++++d"},
		"calm restores the pace": {"+a++" + calm + "a", "+aa+" + calm + "a"},
	} {
		var h health
		shown := ""
		for _, letter := range tc.found {
			if h.record(verdictOf(letter)); h.shown.ready() {
				shown += "+"
			}
			shown += h.shown.message
		}
		if shown != tc.shown {
			t.Errorf("%s: the status went %s, want %s", name, shown, tc.shown)
		}
	}
}

func TestAServerThatAlwaysContradictsItsStatusCausesFewWrites(t *testing.T) {
	t.Parallel()
	const probes, warmUp = 100 * maxPatience, 6
	var h health
	writes := 0
	for range probes {
		before := h.shown
		if h.record(verdictOf(map[bool]rune{true: 'a', false: '+'}[before.ready()])); h.shown != before {
			writes++
		}
	}
	if writes < 100 || writes > 100+warmUp {
		t.Errorf("%d probes made %d writes, want one in %d", probes, writes, maxPatience)
	}
}

func TestAFailingMountIsProbedLessOften(t *testing.T) {
	t.Parallel()
	var h health
	var seconds []time.Duration
	for _, letter := range "+abaaaa+a" {
		h.record(verdictOf(letter))
		seconds = append(seconds, h.interval/time.Second)
	}
	if want := []time.Duration{10, 10, 20, 40, 80, 120, 120, 10, 10}; !slices.Equal(seconds, want) {
		t.Errorf("the pauses are %d s, want %d s", seconds, want)
	}
}
