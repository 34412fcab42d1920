package faults

import (
	"net"
	"sync"
	"testing"
)

// link carries connections to a database. While it is cut, bytes wait, as they would on a dead network.
type link struct {
	passing sync.RWMutex
	// open has each [net.Conn] as a key.
	open sync.Map
}

func (l *link) cut()  { l.passing.Lock() }
func (l *link) mend() { l.passing.Unlock() }

// sever closes the connections that there are now.
func (l *link) sever() {
	for connection := range l.open.Range {
		_ = connection.(net.Conn).Close() // it may be closed already
	}
}

// to returns an address that leads to target over the link.
func (l *link) to(t testing.TB, target string) string {
	listener := listen(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			go l.carry(near, far)
			go l.carry(far, near)
		}
	}()
	return listener.Addr().String()
}

func (l *link) carry(from, to net.Conn) {
	l.open.Store(from, nil)
	defer l.open.Delete(from)
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		l.passing.RLock()
		l.passing.RUnlock() //nolint:staticcheck // only the wait is wanted
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
