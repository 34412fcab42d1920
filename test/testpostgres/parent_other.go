//go:build !linux

package testpostgres

import "syscall"

func endWithParent(*syscall.SysProcAttr) {} // only Linux can
