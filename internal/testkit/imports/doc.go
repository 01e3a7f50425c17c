// Package imports holds the tests of which packages may import which.
package imports
