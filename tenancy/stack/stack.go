// Package stack makes a new goroutine's stack grow at once, while there is little
// to move. Growing step by step, deep in the handlers, took a fifth of a get.
//
// It is not for use outside warren.
package stack

// Grow gives a shallow stack 16 KiB, as a stack doubles.
func Grow() { use[[12 << 10]byte](0) }

// GrowDeep gives it 32 KiB, which the stock handlers need.
func GrowDeep() { use[[17 << 10]byte](0) }

// use takes an argument and has a result so that the compiler keeps its array.
//
//go:noinline
func use[Room [12 << 10]byte | [17 << 10]byte](i int) byte {
	var room Room
	return room[i%len(room)]
}
