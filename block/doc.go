// Package block is the seam between a disk and its front ends.
package block
