// The C interface to Microsoft SEAL.
