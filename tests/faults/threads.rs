//! optask inside other people's threads, pools and processes.
